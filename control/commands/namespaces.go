package commands

import (
	"cmp"

	"github.com/zero/zero/control/record"
	"github.com/zero/zero/control/state"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/spec"
	"github.com/zero/zero/schemas/strict"
)

// CreateNamespace adds one.
func CreateNamespace(tx *state.Tx, name string) (*record.Namespace, error) {
	if err := spec.CheckName(name); err != nil {
		return nil, api.InvalidField("name", "name", err.Error())
	}
	if state.Namespaces.Get(tx, name) != nil {
		return nil, api.Errorf(api.Conflict, "the namespace %s exists already", name)
	}
	return addNamespace(tx, name), nil
}

func addNamespace(tx *state.Tx, name string) *record.Namespace {
	n := &record.Namespace{ID: tx.NewID(), Name: name, CreatedAt: tx.Now.UTC()}
	state.Namespaces.Put(tx, name, n)
	return n
}

// SetCaps changes a namespace's caps. What runs goes on, even above them.
func SetCaps(tx *state.Tx, name string, change api.CapsChange) error {
	stored, err := tx.Namespace(name)
	if err != nil {
		return err
	}
	n := *stored
	caps := map[string]struct {
		stored **int
		given  *int
	}{
		"memory_mib": {&n.Caps.MemoryMiB, change.MemoryMiB},
		"disk_mib":   {&n.Caps.DiskMiB, change.DiskMiB},
		"units":      {&n.Caps.Units, change.Units},
	}
	for _, c := range caps {
		*c.stored = cmp.Or(c.given, *c.stored)
	}
	for i, field := range change.Remove {
		switch c, known := caps[field]; {
		case !known:
			return api.InvalidField(strict.Index("remove", i), "enum", "must be memory_mib, disk_mib or units", "memory_mib", "disk_mib",
				"units")
		case c.given != nil:
			return api.InvalidField(strict.Index("remove", i), "exclusive", "this also sets "+field+"; do one or the other")
		default:
			*c.stored = nil
		}
	}
	state.Namespaces.Put(tx, name, &n)
	return nil
}

// DeleteNamespace removes an empty one. Of its logs only the sequences stay.
func DeleteNamespace(tx *state.Tx, name string) error {
	_, err := tx.Namespace(name)
	prefix := state.Key(name, "")
	switch workloads, secrets := state.Workloads.Count(tx, prefix), state.Secrets.Count(tx, prefix); {
	case err != nil:
		return err
	case name == spec.DefaultNamespace:
		return api.Errorf(api.Invalid, "the namespace %s always exists, and cannot be deleted", name)
	case workloads+secrets > 0:
		return api.Errorf(api.Conflict, "the namespace %s is not empty (workloads: %d, secrets: %d); delete those first",
			name, workloads, secrets)
	case state.Volumes.Count(tx, prefix) > 0:
		return api.Errorf(api.Conflict, "the namespace %s holds volumes; `zero volume list -n %[1]s` shows them: delete those first", name)
	case state.Grants.Count(tx, prefix) > 0:
		return api.Errorf(api.Conflict, "the namespace %s has grants; revoke those first", name)
	case state.Tags.Count(tx, prefix) > 0:
		return api.Errorf(api.Conflict, "the namespace %s has images; `zero image list -n %[1]s` shows them: delete those first", name)
	}
	dropImages(tx, func(image *record.Image) bool { return image.Namespace == name })
	tx.CountImages(name)
	for _, log := range state.Logs.List(tx, prefix) {
		tx.DropEvents(log, log.Last)
		tx.UpdateLog(name, log.Workload, func(g *record.Log) { g.Hooks = nil })
	}
	state.Namespaces.Delete(tx, name)
	return nil
}
