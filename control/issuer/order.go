package issuer

import (
	"crypto/rand"
	"crypto/x509"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"github.com/mholt/acmez/v3/acme"

	"github.com/zero/zero/control/certificates"
	"github.com/zero/zero/control/record"
	"github.com/zero/zero/control/state"
	"github.com/zero/zero/internal/loop"
)

// errPostponed is no failure of a name's: the account has reached a limit, and the task stays due.
var errPostponed = errors.New("the account may not order now")

// obtain gets a name its next certificate, or records why it could not.
func (s *session) obtain(c *record.Certificate) {
	pair, err := s.order(c)
	switch {
	case err == nil:
		s.install(pair)
	case s.term.Err() == nil && !errors.Is(err, errPostponed):
		s.fail(err)
	}
}

func (s *session) order(c *record.Certificate) (*record.KeyPair, error) {
	if certificates.IsWildcard(s.host) {
		if err := s.dns.open(); err != nil {
			return nil, localError{err}
		}
	}
	if err := s.openAccount(); err != nil {
		return nil, err
	}
	var order acme.Order
	var err error
	stored := c.Order
	if stored != nil && stored.Account == s.account.Location {
		order, err = s.client.GetOrder(s.ctx, s.account, acme.Order{Location: stored.URL})
	} else {
		order, stored, err = s.place(c)
	}
	if err != nil {
		return nil, err
	}
	if order.Status == acme.StatusPending || order.Status == acme.StatusInvalid { // the authorization says why it is invalid
		for _, url := range order.Authorizations {
			err := s.authorize(url)
			if _, explained := errors.AsType[acme.Problem](err); err != nil && !explained && order.Status == acme.StatusInvalid {
				return nil, unusableError{err}
			} else if err != nil {
				return nil, err
			}
		}
	}
	return s.finish(order, stored.SealedKey)
}

// place counts an order before it is sent, and stores it with the key of its certificate.
func (s *session) place(c *record.Certificate) (order acme.Order, _ *record.Order, _ error) {
	if c.Order != nil { // another account's, after which the name's limits must be looked at again
		err := s.update(func(tx *state.Tx, c *record.Certificate) { certificates.DropOrder(c, tx.Now) })
		return order, nil, errors.Join(err, errPostponed)
	}
	directory, err := s.client.GetDirectory(s.ctx)
	if err != nil {
		return order, nil, err
	}
	allowed := false
	err = s.updateAccount(func(a *record.Account) { allowed = certificates.CountOrder(a, time.Now()) })
	if err != nil || !allowed {
		return order, nil, errors.Join(err, errPostponed)
	}
	wanted := acme.Order{Identifiers: []acme.Identifier{{Type: "dns", Value: s.host}}}
	if c.Issued != nil && c.Issued.Origin == s.settings.Directory && directory.RenewalInfo != "" {
		wanted.Replaces = renewalID(c.Issued)
	}
	order, err = s.client.NewOrder(s.ctx, s.account, wanted)
	// An authority refuses to replace a certificate twice, as after a restore, or for another account.
	if problem, ok := errors.AsType[acme.Problem](err); ok && wanted.Replaces != "" && problem.Type != acme.ProblemTypeRateLimited {
		wanted.Replaces = ""
		order, err = s.client.NewOrder(s.ctx, s.account, wanted)
	}
	if err != nil {
		return order, nil, err
	}
	stored := &record.Order{URL: order.Location, Account: s.account.Location}
	stored.SealedKey, err = s.newSealedKey(record.KeyIdentity(s.host))
	if err != nil {
		return order, nil, err
	}
	return order, stored, s.update(func(_ *state.Tx, c *record.Certificate) { c.Order = stored })
}

// renewalID names a certificate to its authority, or is empty.
func renewalID(pair *record.KeyPair) string {
	leaf, err := certificates.Leaf(pair)
	if err != nil {
		return ""
	}
	id, _ := acme.ARIUniqueIdentifier(leaf)
	return id
}

func (s *session) authorize(url string) error {
	authorization, err := s.client.GetAuthorization(s.ctx, s.account, url)
	if err != nil {
		return err
	}
	if authorization.Status == acme.StatusPending {
		if err := s.answer(authorization.Challenges); err != nil {
			return err
		}
	}
	if _, err := s.client.PollAuthorization(s.ctx, s.account, authorization); err != nil {
		return err
	}
	return s.setChallenge(record.Challenge{})
}

// answer has the authority validate a challenge, once whoever may be asked can answer it.
func (s *session) answer(offered []acme.Challenge) error {
	kind := acme.ChallengeTypeHTTP01
	if certificates.IsWildcard(s.host) {
		kind = acme.ChallengeTypeDNS01
	}
	i := slices.IndexFunc(offered, func(c acme.Challenge) bool { return c.Type == kind && c.Token != "" })
	if i < 0 {
		return unusableError{fmt.Errorf("it offers no %s challenge", kind)}
	}
	challenge := offered[i]
	stored := record.Challenge{Token: challenge.Token, Answer: challenge.KeyAuthorization}
	if kind == acme.ChallengeTypeDNS01 {
		stored = record.Challenge{Answer: challenge.DNS01KeyAuthorization()}
	}
	if err := s.setChallenge(stored); err != nil {
		return err
	}
	if challenge.Status != acme.StatusPending { // an earlier control process has asked already
		return nil
	}
	if kind == acme.ChallengeTypeHTTP01 && s.awaitNodes(s.ctx) == 0 {
		return localError{errors.New("no node has taken the challenge; `zero node list` shows what is wrong with them")}
	}
	_, err := s.client.InitiateChallenge(s.ctx, s.account, challenge)
	return err
}

func (s *session) setChallenge(challenge record.Challenge) error {
	return s.update(func(_ *state.Tx, c *record.Certificate) {
		if c.Order != nil {
			c.Order = new(*c.Order)
			c.Order.Challenge = challenge
		}
	})
}

func (s *session) finish(order acme.Order, sealedKey []byte) (*record.KeyPair, error) {
	key, keyPEM, err := s.openKey(record.KeyIdentity(s.host), sealedKey)
	if err != nil {
		return nil, err
	}
	if order.Status != acme.StatusValid {
		request, err := x509.CreateCertificateRequest(rand.Reader, &x509.CertificateRequest{DNSNames: []string{s.host}}, key)
		if err != nil {
			return nil, err
		}
		order, err = s.client.FinalizeOrder(s.ctx, s.account, order, request)
		if err != nil && order.Status == acme.StatusInvalid {
			return nil, unusableError{err}
		} else if err != nil {
			return nil, err
		}
	}
	chains, err := s.client.GetCertificateChain(s.ctx, s.account, order.Certificate)
	if err != nil {
		return nil, err
	}
	pair, err := certificates.Parse(chains[0].ChainPEM, keyPEM)
	if err == nil {
		err = pair.Check(s.host, loop.Latest(time.Now(), pair.NotBefore())) // its clock may be ahead
	}
	if err != nil {
		return nil, unusableError{fmt.Errorf("its certificate cannot be served: %w", err)}
	}
	return pair.Seal(s.vault, s.host, s.settings.Directory), nil
}

// install stores a certificate. A name that had none is not shown as having one until the nodes do.
func (s *session) install(pair *record.KeyPair) {
	first := false
	if err := s.update(func(tx *state.Tx, c *record.Certificate) {
		first = !c.Valid()
		state.Undelivered.Put(tx, s.host, first)
		certificates.Install(c, pair, tx.Now)
	}); err != nil {
		return
	}
	slog.Info("a certificate has been issued", "host", s.host, "expires", pair.NotAfter)
	if first {
		s.awaitNodes(s.term)
		_ = s.update(func(tx *state.Tx, _ *record.Certificate) { state.Undelivered.Delete(tx, s.host) }) // it fails only when control stops
	}
}

// askWhenToRenew keeps the time that a certificate has if the authority gives no advice.
func (s *session) askWhenToRenew(asked *record.Certificate) {
	var advice certificates.Advice
	if leaf, err := certificates.Leaf(asked.Issued); err == nil {
		info, _ := s.client.GetRenewalInfo(s.ctx, leaf)
		advice = certificates.Advice{Start: info.SuggestedWindow.Start, End: info.SuggestedWindow.End, RetryAfter: s.transport.retryAfter}
		if info.RetryAfter != nil {
			advice.RetryAfter = *info.RetryAfter
		}
	}
	if s.term.Err() == nil {
		// It fails only when control stops.
		_ = s.update(func(tx *state.Tx, c *record.Certificate) { certificates.Advise(c, advice, tx.Now) })
	}
}
