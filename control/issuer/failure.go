package issuer

import (
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/url"
	"reflect"
	"strings"
	"unicode"

	"github.com/mholt/acmez/v3/acme"

	"github.com/zero/zero/control/certificates"
	"github.com/zero/zero/control/record"
	"github.com/zero/zero/control/state"
	"github.com/zero/zero/schemas/strict"
)

type (
	// localError is a failure within the cluster. Its text has the next step.
	localError struct{ error }
	// unusableError is an answer that ends an order, though it is no refusal.
	unusableError struct{ error }
)

// fail records why a try has failed.
func (s *session) fail(err error) {
	setback := s.explain(err)
	setback.RetryAfter = s.transport.retryAfter
	problem, _ := errors.AsType[acme.Problem](err)
	slog.Warn("a certificate could not be ordered", "host", s.host, "cause", setback.Reason)
	_ = s.update(func(tx *state.Tx, c *record.Certificate) { // it fails only when control stops
		if s.transport.unavailable {
			s.changeAccount(tx, func(a *record.Account) { a.RetryAfter = setback.RetryAfter })
		}
		if problem.Type == acme.ProblemTypeAccountDoesNotExist {
			s.changeAccount(tx, func(a *record.Account) { a.URL = "" })
		}
		certificates.Fail(c, setback, tx.Now)
		c.Failure.Retry = !reflect.DeepEqual(tx.ACME(), s.settings) // new settings may have mended it
	})
}

func (s *session) explain(err error) certificates.Setback {
	if local, ok := errors.AsType[localError](err); ok {
		return certificates.Setback{Reason: local.Error(), Resumable: true}
	}
	if unusable, ok := errors.AsType[unusableError](err); ok {
		return certificates.Setback{Reason: "the authority's answer is of no use: " + quote(unusable.Error()), Refused: true}
	}
	if problem, ok := errors.AsType[acme.Problem](err); ok {
		return s.explainProblem(problem)
	}
	call, unreached := errors.AsType[*url.Error](err)
	if !unreached {
		return certificates.Setback{Reason: fmt.Sprintf("the order at %s has failed: %s", s.settings.Directory, quote(err.Error())),
			Resumable: true}
	}
	advice := "control tries again by itself"
	if _, untrusted := errors.AsType[*tls.CertificateVerificationError](err); untrusted {
		advice = "give its CA to `zero acme set --ca-bundle`"
	}
	return certificates.Setback{Resumable: true,
		Reason: fmt.Sprintf("the authority at %s cannot be asked: %s; %s", s.settings.Directory, quote(call.Err.Error()), advice)}
}

func (s *session) explainProblem(problem acme.Problem) certificates.Setback {
	said := quote(cmp.Or(problem.Detail, problem.Type, "it gives no reason"))
	_, ofValidation := problem.Resource.(acme.Authorization)
	switch {
	case ofValidation && problem.Type != acme.ProblemTypeCAA:
		retry := "`zero certificate retry " + s.host + "`"
		if certificates.IsWildcard(s.host) {
			retry = "`zero certificate retry '" + s.host + "'`"
		}
		return certificates.Setback{Refused: true,
			Reason: fmt.Sprintf("the authority could not validate it: %s; %s, then run %s", said, s.dnsAdvice(), retry)}
	case problem.Type == acme.ProblemTypeRateLimited:
		return certificates.Setback{Resumable: true, Refused: s.transport.retryAfter.IsZero(),
			Reason: "a limit of the authority's has been reached: " + said + "; control tries again when that allows"}
	case problem.Status >= http.StatusInternalServerError:
		return certificates.Setback{Resumable: true, Reason: "the authority has a fault: " + said + "; control tries again by itself"}
	case problem.Type == acme.ProblemTypeAccountDoesNotExist:
		return certificates.Setback{Reason: "the authority has forgotten the cluster's account; control makes a new one"}
	case problem.Type == acme.ProblemTypeExternalAccountRequired:
		return certificates.Setback{Refused: true,
			Reason: "the authority needs an external account binding; give it with `zero acme set --eab-key-id ID --eab-key-file FILE`"}
	}
	return certificates.Setback{Refused: true, Reason: "the authority has refused: " + said + "; `zero acme show` says what it is told"}
}

func (s *session) dnsAdvice() string {
	if !certificates.IsWildcard(s.host) {
		return "point all its A and AAAA records at nodes whose port 80 is open"
	}
	return fmt.Sprintf("make the DNS records %s, and let port 53 through to %s",
		"`"+strings.Join(certificates.DelegationOf(s.engine.View(), s.host).Records, "` and `")+"`", s.dns.addresses())
}

// quote bounds a text from outside, which may repeat what a stranger's server has sent.
func quote(text string) string {
	const maxRunes = 300
	separates := func(r rune) bool { return r == ' ' || !unicode.IsPrint(r) }
	return strict.Shorten(strings.Join(strings.FieldsFunc(strings.ToValidUTF8(text, "\uFFFD"), separates), " "), maxRunes)
}
