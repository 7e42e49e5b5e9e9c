// Package dir writes the files and variables of the unit contract. It needs no privilege.
package dir

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"

	"github.com/zero/zero/internal/fsutil"
	"github.com/zero/zero/schemas/unit"
)

// Dir is the host's path of one pod's /zaroz. The pod may write only to Signals, below it.
type Dir string

// Signals is the directory that the pod writes to. Whoever does not trust the pod mounts a small filesystem there.
func (d Dir) Signals() string { return filepath.Join(string(d), "signals") }

// Socket is the path of signal.sock.
func (d Dir) Socket() string { return filepath.Join(string(d), "signal.sock") }

// Create makes the directories. A Writer fills them.
func (d Dir) Create() error {
	if err := makeDir(string(d), 0o755); err != nil {
		return err
	}
	return makeDir(d.Signals(), 0o733)
}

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
	return fsutil.Write(filepath.Join(credentials, "token"), []byte(token), 0o644)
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
