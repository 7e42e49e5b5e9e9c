// Package dir writes the files and variables of the unit contract.
package dir

import (
	"errors"
	"path/filepath"
	"strconv"

	"github.com/go-json-experiment/json"

	"github.com/zero/zero/schemas/unit"
	"github.com/zero/zero/volumes/files"
)

// Dir is the host's path of one pod's /zaroz. The pod can write only to signals, below it.
type Dir string

// Signals is the directory that the pod writes to.
func (d Dir) Signals() string { return filepath.Join(string(d), "signals") }

// Socket is the path of signal.sock.
func (d Dir) Socket() string { return filepath.Join(string(d), "signal.sock") }

// Create makes the directory with all its files.
func (d Dir) Create(agentVersion string, identity unit.Identity) error {
	if err := files.MakeDir(string(d), 0o755, files.Owner{}); err != nil {
		return err
	}
	return errors.Join(
		// A filesystem of its own bounds what the pod can put there.
		files.MountMemory(d.Signals(), "mode=0733,size=256k,nr_inodes=64"),
		write(d, "contract.json", unit.Contract{Version: unit.Version, AgentVersion: agentVersion}),
		write(d, "user-data.json", (*struct{})(nil)),
		write(d, "allocation.json", (*struct{})(nil)),
		d.Update(identity, unit.State{}),
	)
}

// Update rewrites the files that change while the pod runs.
func (d Dir) Update(identity unit.Identity, state unit.State) error {
	return errors.Join(write(d, "unit.json", identity), write(d, "state.json", state))
}

func write[T any](d Dir, name string, value T) error {
	data, err := json.Marshal(value, json.Deterministic(true))
	if err != nil {
		return err
	}
	return files.Write(filepath.Join(string(d), name), append(data, '\n'), 0o644)
}

// Variables lists the contract's environment.
func Variables(identity unit.Identity, memoryLimitMiB int) map[string]string {
	return map[string]string{
		"ZAROZ_CONTRACT_VERSION":    strconv.Itoa(unit.Version),
		"ZAROZ_DIR":                 unit.Dir,
		"ZAROZ_UNIT_ID":             identity.ID,
		"ZAROZ_UNIT_KEY":            identity.Key,
		"ZAROZ_WORKLOAD":            identity.Workload,
		"ZAROZ_PRIVATE_NAME":        identity.PrivateName,
		"ZAROZ_PROJECT_ID":          identity.ProjectID,
		"ZAROZ_REGION":              identity.Region,
		"ZAROZ_SERVICE_INSTANCE_ID": identity.ServiceInstanceID,
		"MEMORY_LIMIT_MIB":          strconv.Itoa(memoryLimitMiB),
	}
}
