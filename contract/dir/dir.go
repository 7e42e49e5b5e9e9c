// Package dir writes the files and variables of the unit contract. It needs no privilege.
package dir

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"reflect"
	"strconv"

	"github.com/go-json-experiment/json"

	"github.com/zero/zero/schemas/unit"
	"github.com/zero/zero/volumes/files"
)

// Dir is the host's path of one pod's /zaroz. The pod may write only to Signals, below it.
type Dir string

// Signals is the directory that the pod writes to. Whoever does not trust the pod mounts a small filesystem there.
func (d Dir) Signals() string { return filepath.Join(string(d), "signals") }

// Socket is the path of signal.sock.
func (d Dir) Socket() string { return filepath.Join(string(d), "signal.sock") }

// Create makes the directories. A Writer fills them.
func (d Dir) Create() error { return cmp.Or(makeDir(string(d), 0o755), makeDir(d.Signals(), 0o733)) }

func makeDir(path string, mode fs.FileMode) error {
	if err := os.Mkdir(path, mode); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	return os.Chmod(path, mode)
}

// WriteToken replaces credentials/token, which any user of the pod can read.
func (d Dir) WriteToken(token string) error {
	credentials := filepath.Join(string(d), "credentials")
	if err := makeDir(credentials, 0o755); err != nil {
		return err
	}
	return files.Write(filepath.Join(credentials, "token"), []byte(token), 0o644)
}

// Writer keeps a directory's files true. Its first Write writes them all.
type Writer struct {
	Dir Dir
	// written is nil while the files may say anything.
	written *unit.Files
}

// Write replaces, each in one step, the files that differ, once they have passed their schemas.
// An allocation appears after its labels and user data, and goes before them.
func (w *Writer) Write(next unit.Files) (err error) {
	last := w.written
	all := last == nil
	if w.written = nil; all {
		last = new(unit.Files)
	}
	put := func(differs bool, name string, value any) {
		if err == nil && (all || differs) {
			err = w.put(next.Contract.Version, name, value)
		}
	}
	allocationDiffers := !reflect.DeepEqual(last.Allocation, next.Allocation)
	if next.Allocation == nil {
		put(allocationDiffers, "allocation", nil)
	}
	put(last.Contract != next.Contract, "contract", &next.Contract)
	put(!reflect.DeepEqual(&last.Unit, &next.Unit), "unit", &next.Unit)
	put(!bytes.Equal(last.UserData, next.UserData), "user-data", &next.UserData)
	if next.Allocation != nil {
		put(allocationDiffers, "allocation", next.Allocation)
	}
	put(last.State != next.State, "state", &next.State)
	if err == nil {
		w.written = &next
	}
	return err
}

func (w *Writer) put(major int, name string, value any) error {
	data, err := json.Marshal(value, json.Deterministic(true))
	if err == nil {
		err = unit.Validate(major, name, data)
	}
	if err == nil {
		err = files.Write(filepath.Join(string(w.Dir), name+".json"), append(data, '\n'), 0o644)
	}
	if err != nil {
		return fmt.Errorf("writing the contract's %s.json: %w", name, err)
	}
	return nil
}

// Environment is what the variables say besides who the unit is.
type Environment struct {
	Major int
	// Dir is where the process finds the directory.
	Dir            string
	MemoryLimitMiB int
	// APIURL is empty without a principal.
	APIURL string
}

// Variables lists the contract's environment.
func Variables(identity unit.Identity, env Environment) map[string]string {
	variables := map[string]string{
		"ZAROZ_CONTRACT_VERSION":    strconv.Itoa(env.Major),
		"ZAROZ_DIR":                 env.Dir,
		"ZAROZ_UNIT_ID":             identity.ID,
		"ZAROZ_UNIT_KEY":            identity.Key,
		"ZAROZ_WORKLOAD":            identity.Workload,
		"ZAROZ_PRIVATE_NAME":        identity.PrivateName,
		"ZAROZ_PROJECT_ID":          identity.ProjectID,
		"ZAROZ_REGION":              identity.Region,
		"ZAROZ_SERVICE_INSTANCE_ID": identity.ServiceInstanceID,
		"MEMORY_LIMIT_MIB":          strconv.Itoa(env.MemoryLimitMiB),
	}
	if env.APIURL != "" {
		variables["ZAROZ_API_URL"] = env.APIURL
	}
	return variables
}
