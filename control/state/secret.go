package state

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/zero/zero/schemas/spec"
)

// Secret is one version of a secret, encrypted.
type Secret struct {
	Namespace string    `json:"namespace"`
	Name      string    `json:"name"`
	Version   int       `json:"version"`
	CreatedAt time.Time `json:"created_at"`
	CreatedBy string    `json:"created_by"`
	Sealed    []byte    `json:"sealed"`
	// FileOnly marks a value that Linux cannot pass in a variable.
	FileOnly bool `json:"file_only,omitzero"`
}

// Identity names this version and no other, ever.
func (s *Secret) Identity() string { return fmt.Sprintf("%s/%s/%019d", s.Namespace, s.Name, s.Version) }

func (s *Secret) countersKey() string { return "secret/" + s.Namespace + "/" + s.Name }

// Secret finds a version of a secret, or for version 0 the current one. It is nil if there is none.
func (n *Namespace) Secret(name string, version int) *Secret {
	versions := n.Secrets[name]
	if version == 0 && len(versions) > 0 {
		return versions[len(versions)-1]
	}
	if i, ok := slices.BinarySearchFunc(versions, version, func(s *Secret, v int) int { return cmp.Compare(s.Version, v) }); ok {
		return versions[i]
	}
	return nil
}

// Pinners lists, by name, the workloads that may have a revision that pins a secret.
func (n *Namespace) Pinners(secret string) []*Workload {
	return slices.SortedFunc(maps.Keys(n.pinners[secret]), func(a, b *Workload) int { return cmp.Compare(a.Name, b.Name) })
}

// Needs reports whether the current revision pins a version of a secret, or a unit that is not over does.
func (w *Workload) Needs(pin spec.Pin) bool {
	if proven := w.Contents[w.Proven]; proven != nil && slices.Contains(proven.Pins, pin) {
		return true
	}
	return slices.Contains(w.Current().Pins, pin) || slices.ContainsFunc(w.Units, func(u *Unit) bool {
		return (u.Run == nil || !u.Run.Finished()) && slices.Contains(u.Content().Pins, pin)
	})
}

// AddSecret numbers a new version, has seal encrypt it under that identity, and stores it.
func (s *State) AddSecret(secret *Secret, seal func(identity string) []byte) {
	secret.Version = s.Next(s.counters[secret.countersKey()].SecretVersion)
	secret.Sealed = seal(secret.Identity())
	s.setCounters(secret.countersKey(), Counters{SecretVersion: secret.Version})
	n := s.Namespaces[secret.Namespace]
	n.Secrets[secret.Name] = append(n.Secrets[secret.Name], secret)
	s.put(kindSecret, secret.Identity(), secret)
}

// RemoveSecrets forgets the versions of a secret that match.
func (s *State) RemoveSecrets(n *Namespace, name string, match func(*Secret) bool) {
	n.Secrets[name] = slices.DeleteFunc(n.Secrets[name], func(secret *Secret) bool {
		if match(secret) {
			s.remove(kindSecret, secret.Identity())
		}
		return match(secret)
	})
	if len(n.Secrets[name]) == 0 {
		delete(n.Secrets, name)
		delete(n.pinners, name)
	}
}
