package commands

import (
	"bytes"
	"cmp"
	"maps"
	"regexp"
	"slices"

	"github.com/zero/zero/control/reconcile"
	"github.com/zero/zero/control/record"
	"github.com/zero/zero/control/state"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/spec"
)

const (
	maxSecretBytes = 1 << 20
	// maxVariableBytes leaves room for a name within the 128 KiB that Linux allows one variable.
	maxVariableBytes = 127 << 10
)

var secretName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._-]*$`)

// PutSecret stores a new version of a secret on behalf of a token, encrypted by seal.
func PutSecret(tx *state.Tx, namespace, name string, value []byte, by string,
	seal func(identity string, value []byte) []byte) (*state.Secret, error) {
	if len(name) > 253 || !secretName.MatchString(name) {
		return nil, api.InvalidField("name", "name",
			"a secret's name has 1 to 253 letters, digits, dots, hyphens and underscores, and starts with a letter or digit")
	}
	if len(value) > maxSecretBytes {
		return nil, api.Errorf(api.TooLarge, "a secret has %d MiB at most; split it into several", maxSecretBytes>>20)
	}
	if _, err := tx.Namespace(namespace); err != nil {
		return nil, err
	}
	secret := record.Secret{
		Namespace: namespace, Name: name, CreatedAt: tx.Now.UTC(), CreatedBy: by,
		FileOnly: len(value) > maxVariableBytes || bytes.IndexByte(value, 0) >= 0,
	}
	return tx.AddSecret(secret, func(identity string) []byte { return seal(identity, value) }), nil
}

// DeleteSecret removes one version of a secret, or for version 0 all, unless something needs it.
func DeleteSecret(tx *state.Tx, namespace, name string, version int) error {
	secret, err := tx.Secret(namespace, name)
	if err != nil {
		return err
	}
	if tx.SecretVersion(namespace, name, version) == nil {
		return api.Errorf(api.NotFound, "the secret %s has no version %d; `zero secret list` shows those it has", name, version)
	}
	deletes := func(number int) bool { return version == 0 || number == version }
	for _, w := range tx.WorkloadsPinning(namespace, name) {
		for _, pin := range neededPins(tx.View, w) {
			if used := tx.SecretVersion(namespace, name, pin.Version); pin.Secret == name && used != nil && deletes(used.Version) {
				return api.Errorf(api.Conflict, "the workload %s uses version %d of the secret %s; "+
					"apply it without that version and let its old pods stop, or delete it", w.Name, used.Version, name)
			}
		}
	}
	signs := func(hook spec.Webhook) bool { return hook.Secret == name && deletes(secret.Current().Version) }
	for _, w := range state.Workloads.List(tx, state.Key(namespace, "")) {
		if slices.ContainsFunc(w.Settings.Webhooks, signs) {
			return api.Errorf(api.Conflict,
				"a webhook of the workload %s signs with the secret %s; apply it without that webhook, or delete it", w.Name, name)
		}
	}
	if host := servedFrom(tx.View, secret, deletes); host != "" {
		return api.Errorf(api.Conflict, "%s is served with the certificate in the secret %s; "+
			"store a newer version and delete only the older, or apply its workload with another tls", host, name)
	}
	tx.RemoveSecretVersions(namespace, name, func(secret *record.Secret) bool { return deletes(secret.Version) })
	return nil
}

// servedFrom finds a host name that would lose the version of a secret that it is served with, or the whole secret.
func servedFrom(v state.View, secret *state.Secret, deletes func(version int) bool) string {
	current := secret.Current()
	keepsSome := slices.ContainsFunc(secret.Versions, func(s *record.Secret) bool { return !deletes(s.Version) })
	for host, c := range state.Certificates.All(v) {
		if c.Namespace != current.Namespace || c.Secret != current.Name {
			continue
		}
		if !keepsSome || c.Supplied != nil && slices.ContainsFunc(secret.Versions, func(s *record.Secret) bool {
			return deletes(s.Version) && s.Identity() == c.Supplied.Origin
		}) {
			return host
		}
	}
	return ""
}

// neededPins are those of the revisions that a workload runs, or may start a pod of.
func neededPins(v state.View, w *state.Workload) (pins []spec.Pin) {
	needed := map[int]bool{w.Revision: true, w.Target(): true, cmp.Or(w.Fallback, w.Revision): true}
	for _, u := range v.UnitsOf(w) {
		if over := u.Run != nil && u.Run.Finished() || u.Run == nil && reconcile.Finished(u); !over {
			needed[u.Revision()] = true
		}
	}
	for _, number := range slices.Sorted(maps.Keys(needed)) {
		pins = append(pins, w.Contents[number].Pins...)
	}
	return pins
}
