package certificates

import (
	"fmt"
	"time"

	"github.com/zero/zero/control/auth"
	"github.com/zero/zero/control/engine"
	"github.com/zero/zero/control/record"
	"github.com/zero/zero/control/state"
	"github.com/zero/zero/schemas/spec"
)

// supplied is one version of a secret, read as a chain and its key.
type supplied struct {
	secret *record.Secret
	pair   *Pair
	err    error
}

func readSecret(vault *auth.Vault, secret *record.Secret) *supplied {
	s := &supplied{secret: secret}
	var value []byte
	value, s.err = vault.Open(secret.Identity(), secret.Sealed)
	if s.err == nil {
		s.pair, s.err = Parse(value, value)
	}
	return s
}

func (s *supplied) check(host string, now time.Time) error {
	err := s.err
	if err == nil {
		err = s.pair.Check(host, now)
	}
	if err != nil {
		return fmt.Errorf("version %d of the secret %s cannot be served: %w; store the chain and then its key with %s",
			s.secret.Version, s.secret.Name, err, setCommand(s.secret.Namespace, s.secret.Name))
	}
	return nil
}

func setCommand(namespace, secret string) string {
	if namespace != spec.DefaultNamespace {
		secret += " -n " + namespace
	}
	return "`zero secret set " + secret + "`"
}

// CheckSecret says, for each of some host names, why a version of a secret cannot serve it.
func CheckSecret(vault *auth.Vault, secret *record.Secret, hosts []string, now time.Time) []error {
	s, errs := readSecret(vault, secret), make([]error, len(hosts))
	for i, host := range hosts {
		errs[i] = s.check(host, now)
	}
	return errs
}

// takeSecret copies the secret's current version if that can be served, so that the last good one outlasts a bad one.
func (ctl *controller) takeSecret(tx *state.Tx, c *record.Certificate, wake *time.Time) {
	secret := tx.SecretVersion(c.Namespace, c.Secret, 0)
	if secret == nil {
		c.SecretFault = fmt.Sprintf("there is no secret %s; create it with %s", c.Secret, setCommand(c.Namespace, c.Secret))
		return
	}
	if c.Supplied != nil && c.Supplied.Origin == secret.Identity() {
		return
	}
	if ctl.last == nil || ctl.last.secret != secret {
		ctl.last = readSecret(ctl.vault, secret)
	}
	if err := ctl.last.check(c.Host, tx.Now); err != nil {
		c.SecretFault = err.Error()
		if pair := ctl.last.pair; pair != nil {
			engine.WaitUntil(tx, pair.NotBefore(), wake)
		}
		return
	}
	c.Supplied = ctl.last.pair.Seal(ctl.vault, c.Host, secret.Identity())
}
