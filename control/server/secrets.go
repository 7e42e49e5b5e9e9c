package server

import (
	"bytes"
	"math"
	"regexp"
	"slices"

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

func showSecret(n *state.Namespace, name string) api.Secret {
	current := n.Secret(name, 0)
	shown := api.Secret{Name: name, Version: current.Version, UpdatedAt: current.CreatedAt, UpdatedBy: current.CreatedBy}
	for _, secret := range n.Secrets[name] {
		shown.Versions = append(shown.Versions, secret.Version)
	}
	for _, w := range n.Pinners(name) {
		for _, pin := range w.Current().Pins {
			if pin.Secret == name {
				shown.UsedBy = append(shown.UsedBy,
					api.SecretUse{Workload: w.Name, Version: pin.Version, Outdated: pin.Version < current.Version})
			}
		}
	}
	return shown
}

func (s *Server) listSecrets(c call, _ api.None) (api.Secrets, error) {
	return readNamespace(s, c, func(_ *state.State, n *state.Namespace) api.Secrets {
		return api.Secrets{Secrets: byName(n.Secrets, func(versions []*state.Secret) api.Secret { return showSecret(n, versions[0].Name) })}
	})
}

func (s *Server) putSecret(c call, in api.SecretValue) (api.Secret, error) {
	name := c.PathValue("name")
	if len(name) > 253 || !secretName.MatchString(name) {
		return api.Secret{}, invalidField("name", "name",
			"a secret's name has 1 to 253 letters, digits, dots, hyphens and underscores, and starts with a letter or digit")
	}
	if len(in.Value) > maxSecretBytes {
		return api.Secret{}, api.Errorf(api.TooLarge, "a secret has %d MiB at most; split it into several", maxSecretBytes>>20)
	}
	secret := &state.Secret{Name: name, CreatedBy: c.token.Name, FileOnly: len(in.Value) > maxVariableBytes ||
		bytes.IndexByte(in.Value, 0) >= 0}
	return write(s, c, func(cluster *state.State, at state.Moment) (api.Secret, error) {
		n, err := c.namespace(cluster)
		if err != nil {
			return api.Secret{}, err
		}
		secret.Namespace, secret.CreatedAt = n.Name, at.Now.UTC()
		cluster.AddSecret(secret, func(identity string) []byte { return s.Vault.Seal(identity, in.Value) })
		return showSecret(n, name), nil
	})
}

func (s *Server) deleteSecret(c call, _ api.None) (api.None, error) {
	query, name := c.query(), c.PathValue("name")
	version := query.number("version", 0, 1, math.MaxInt)
	if err := query.err(); err != nil {
		return api.None{}, err
	}
	doomed := func(secret *state.Secret) bool { return version == 0 || secret.Version == version }
	return api.None{}, s.Engine.Write(c.Context(), func(cluster *state.State, _ state.Moment) error {
		n, err := c.namespace(cluster)
		switch {
		case err != nil:
			return err
		case n.Secret(name, 0) == nil:
			return api.Errorf(api.NotFound, "the namespace %s has no secret %.80q; `zero secret list` shows those it has", n.Name, name)
		case n.Secret(name, version) == nil:
			return api.Errorf(api.NotFound, "the secret %s has no version %d; `zero secret list` shows those it has", name, version)
		}
		for _, w := range n.Pinners(name) {
			for _, secret := range n.Secrets[name] {
				if doomed(secret) && w.Needs(spec.Pin{Secret: name, Version: secret.Version}) {
					return api.Errorf(api.Conflict,
						"the workload %s uses version %d of the secret %s; "+
							"apply it without that version and let its old pods stop, or delete it",
						w.Name, secret.Version, name)
				}
			}
		}
		for _, w := range n.Workloads {
			if doomed(n.Secret(name, 0)) && slices.ContainsFunc(w.Settings.Webhooks, func(hook spec.Webhook) bool {
				return hook.Secret == name
			}) {
				return api.Errorf(api.Conflict,
					"a webhook of the workload %s signs with the secret %s; apply it without that webhook, or delete it", w.Name, name)
			}
		}
		cluster.RemoveSecrets(n, name, doomed)
		return nil
	})
}
