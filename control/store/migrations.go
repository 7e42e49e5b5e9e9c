package store

import (
	"bytes"
	"fmt"
	"reflect"
)

// Migration turns one object into what the next format has for it: none, itself or several. It works on the JSON,
// since the Go types follow the newest format.
type Migration func(Object) ([]Object, error)

// migrations lead from format 1 to 2, from 2 to 3, and so on. To change the format, append one; a released one never changes.
// A field that may be absent needs none. The cluster, the authority and the admin token are read before a term begins,
// and so before any migration.
var migrations []Migration

// Format is the version of the objects that this release writes.
func Format() int { return len(migrations) + 1 }

// CheckFormat refuses objects of a format that this release cannot read.
func CheckFormat(found int) error {
	if found < 1 || found > Format() {
		return fmt.Errorf("it has format %d, and this release reads up to format %d; run the release of Zero that wrote it, or a newer one",
			found, Format())
	}
	return nil
}

// Migrate gives objects of a format that CheckFormat has passed in this release's.
func Migrate(format int, objects []Object) ([]Object, error) {
	for ; format < Format(); format++ {
		var next []Object
		for _, object := range objects {
			migrated, err := migrations[format-1](object)
			if err != nil {
				return nil, fmt.Errorf("migrating the %s %s from format %d to %d: %w", object.Kind, object.Key, format, format+1, err)
			}
			next = append(next, migrated...)
		}
		objects = next
	}
	return objects, nil
}

// migrate brings the store to this release's format in one transaction. Another process may have raised it since this one opened it.
func (t *Term) migrate() error {
	var format int
	if err := t.db.QueryRowContext(t.ctx, `SELECT version FROM format`).Scan(&format); err != nil {
		return unavailable(err)
	}
	if format == Format() {
		return nil
	}
	if err := CheckFormat(format); err != nil {
		return fmt.Errorf("control cannot use its store: %w", err)
	}
	var removals, writes []Object
	if err := t.Dump(func(object Object) error {
		object.Value = bytes.Clone(object.Value)
		migrated, err := Migrate(format, []Object{object})
		if !reflect.DeepEqual(migrated, []Object{object}) {
			removals, writes = append(removals, Object{Kind: object.Kind, Key: object.Key}), append(writes, migrated...)
		}
		return err
	}); err != nil {
		return err
	}
	return t.transact(append(statementsFor(append(removals, writes...)), do(`UPDATE format SET version = $1`, Format())))
}
