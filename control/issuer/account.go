package issuer

import (
	"crypto/ecdsa"
	"time"

	"github.com/mholt/acmez/v3/acme"

	"github.com/zero/zero/control/certificates"
	"github.com/zero/zero/control/record"
	"github.com/zero/zero/control/state"
)

func (s *session) accountIdentity() string {
	return "of the account at " + state.AccountKey(s.settings)
}

// changeAccount does nothing before the account has a key.
func (s *session) changeAccount(tx *state.Tx, change func(*record.Account)) {
	if old := state.Accounts.Get(tx, state.AccountKey(s.settings)); old != nil {
		account := *old
		change(&account)
		state.Accounts.Put(tx, state.AccountKey(s.settings), &account)
	}
}

func (s *session) updateAccount(change func(*record.Account)) error {
	return s.engine.UpdateUntilStored(s.term, func(tx *state.Tx) error {
		s.changeAccount(tx, change)
		return nil
	})
}

func (s *session) newSealedKey(identity string) ([]byte, error) {
	_, text, err := certificates.NewKey()
	return s.vault.Seal(identity, text), err
}

func (s *session) openKey(identity string, sealed []byte) (*ecdsa.PrivateKey, []byte, error) {
	text, err := s.vault.Open(identity, sealed)
	if err != nil {
		return nil, nil, err
	}
	key, err := certificates.ParseKey(text)
	return key, text, err
}

// storedAccount stores a key before the authority hears of it. Registering the same key again finds the same account.
func (s *session) storedAccount() (*record.Account, error) {
	if stored := state.Accounts.Get(s.engine.View(), state.AccountKey(s.settings)); stored != nil {
		return stored, nil
	}
	sealed, err := s.newSealedKey(s.accountIdentity())
	if err != nil {
		return nil, err
	}
	stored := &record.Account{SealedKey: sealed}
	return stored, s.engine.UpdateUntilStored(s.term, func(tx *state.Tx) error {
		state.Accounts.Put(tx, state.AccountKey(s.settings), stored)
		return nil
	})
}

// openAccount registers the cluster if the authority does not know it yet, and keeps its contact up to date.
func (s *session) openAccount() error {
	s.registering.Lock()
	defer s.registering.Unlock()
	stored, err := s.storedAccount()
	if err != nil {
		return err
	}
	if time.Now().Before(stored.RetryAfter) {
		return errPostponed
	}
	key, _, err := s.openKey(s.accountIdentity(), stored.SealedKey)
	if err != nil {
		return err
	}
	s.account = acme.Account{PrivateKey: key, Location: stored.URL}
	if stored.URL != "" && stored.Contact == s.settings.Contact {
		return nil
	}
	if err := s.register(); err != nil {
		// Every other name would meet the same refusal.
		if retryAfter := s.transport.retryAfter; !retryAfter.IsZero() {
			_ = s.updateAccount(func(a *record.Account) { a.RetryAfter = retryAfter }) // it fails only when control stops
		}
		return err
	}
	return s.updateAccount(func(a *record.Account) { a.URL, a.Contact = s.account.Location, s.settings.Contact })
}

func (s *session) register() error {
	wanted := s.account
	if s.settings.Contact != "" {
		wanted.Contact = []string{"mailto:" + s.settings.Contact}
	}
	if wanted.Location != "" {
		_, err := s.client.UpdateAccount(s.ctx, wanted)
		return err
	}
	wanted.TermsOfServiceAgreed = true
	if s.settings.EABKeyID != "" {
		key, err := s.vault.Open(certificates.EABIdentity, s.settings.SealedEABKey)
		if err != nil {
			return err
		}
		if err := wanted.SetExternalAccountBinding(s.ctx, s.client, acme.EAB{KeyID: s.settings.EABKeyID, MACKey: string(key)}); err != nil {
			return err
		}
	}
	registered, err := s.client.NewAccount(s.ctx, wanted)
	s.account.Location = registered.Location
	return err
}
