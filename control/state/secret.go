package state

import (
	"cmp"
	"slices"

	"github.com/zero/zero/control/record"
	"github.com/zero/zero/schemas/api"
)

var (
	secrets = storedTable(kindSecret, func(_ string, s *Secret) []object {
		objects := make([]object, len(s.Versions))
		for i, version := range s.Versions {
			objects[i] = object{key: version.Identity(), record: version}
		}
		return objects
	})
	// Secrets are by Key.
	Secrets = secrets.Rows
)

// Secret is the kept versions of one name, oldest first. There is at least one.
type Secret struct{ Versions []*record.Secret }

// Current is the newest version.
func (s *Secret) Current() *record.Secret { return s.Versions[len(s.Versions)-1] }

// SecretVersion finds a version of a secret, or for version 0 the current one. It is nil if there is none.
func (v View) SecretVersion(namespace, name string, version int) *record.Secret {
	secret := Secrets.Get(v, Key(namespace, name))
	if secret == nil {
		return nil
	}
	if version == 0 {
		return secret.Current()
	}
	i, ok := slices.BinarySearchFunc(secret.Versions, version, func(s *record.Secret, v int) int { return cmp.Compare(s.Version, v) })
	if !ok {
		return nil
	}
	return secret.Versions[i]
}

// WorkloadsPinning lists, by name, the workloads that have a revision in use that pins a version of a secret.
func (v View) WorkloadsPinning(namespace, secret string) (list []*Workload) {
	for _, key := range workloadsBySecret.From(v, Key(namespace, secret)+"/", "") {
		list = append(list, Workloads.Get(v, key))
	}
	return list
}

// AddSecret numbers a new version, has seal encrypt it under that identity, and stores it.
func (tx *Tx) AddSecret(secret record.Secret, seal func(identity string) []byte) *Secret {
	key := Key(secret.Namespace, secret.Name)
	secret.Version = tx.Next(tx.counters(kindSecret, key).SecretVersion)
	secret.Sealed = seal(secret.Identity())
	Counters.Put(tx, countersKey(kindSecret, key), &record.Counters{SecretVersion: secret.Version})
	return tx.appendSecret(&secret)
}

func (tx *Tx) appendSecret(version *record.Secret) *Secret {
	key, secret := Key(version.Namespace, version.Name), &Secret{}
	if old := Secrets.Get(tx, key); old != nil {
		secret.Versions = old.Versions // no snapshot sees past its own end
	}
	secret.Versions = append(secret.Versions, version)
	secrets.Put(tx, key, secret)
	return secret
}

// RemoveSecretVersions forgets those of a secret that match.
func (tx *Tx) RemoveSecretVersions(namespace, name string, match func(*record.Secret) bool) {
	key := Key(namespace, name)
	if kept := slices.DeleteFunc(slices.Clone(Secrets.Get(tx, key).Versions), match); len(kept) > 0 {
		secrets.Put(tx, key, &Secret{kept})
	} else {
		secrets.Delete(tx, key)
	}
}

// Secret finds a secret.
func (v View) Secret(namespace, name string) (*Secret, error) {
	if secret := Secrets.Get(v, Key(namespace, name)); secret != nil {
		return secret, nil
	}
	if _, err := v.Namespace(namespace); err != nil {
		return nil, err
	}
	return nil, api.Errorf(api.NotFound, "the namespace %s has no secret %.80q; `zero secret list` shows those it has", namespace, name)
}
