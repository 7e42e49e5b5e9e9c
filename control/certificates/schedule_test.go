package certificates_test

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/zero/zero/control/auth"
	"github.com/zero/zero/control/certificates"
	"github.com/zero/zero/control/commands"
	"github.com/zero/zero/control/controllers"
	"github.com/zero/zero/control/engine"
	"github.com/zero/zero/control/problems"
	"github.com/zero/zero/control/record"
	"github.com/zero/zero/control/state"
	"github.com/zero/zero/internal/must"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/spec"
	"github.com/zero/zero/test/lab"
	"github.com/zero/zero/test/memcontrol"
)

const day, host = 24 * time.Hour, "shop.example.com"

// world has no issuer: a test takes its part.
type world struct {
	*memcontrol.Control
	t     must.T
	vault *auth.Vault
}

func newWorld(t must.T) *world {
	vault := must.Get(auth.OpenVault(auth.NewKey()))
	all := append(controllers.All(controllers.Timing{}), certificates.Controller(vault))
	return &world{memcontrol.New(t, engine.Config{Controllers: all}), t, vault}
}

func (w *world) serve(members string) {
	decoded, faults := spec.Decode(fmt.Appendf(nil, `{"name": "web", "settings": {"replicas": 0}, "pod": {
		"containers": [{"name": "c", "image": "web:1"}], "listens": [{"name": "http", "port": 80, "public": {"http": {%s}}}]}}`, members))
	if len(faults) > 0 {
		w.t.Fatalf("%v", faults)
	}
	must.Get(w.Apply(decoded))
}

func (w *world) remove() {
	w.Must(func(tx *state.Tx) {
		if web := state.Workloads.Get(tx, "default/web"); web != nil {
			commands.DeleteWorkload(tx, web, nil)
		}
	})
}

func (w *world) row(host string) *record.Certificate { return state.Certificates.Get(w.View(), host) }

func (w *world) update(host string, change func(*record.Certificate)) {
	w.Must(func(tx *state.Tx) { tx.UpdateCertificate(host, change) })
}

func (w *world) task(host string) string {
	switch task := state.CertificateTasks.Get(w.View(), host); {
	case task.Order:
		return "order"
	case !task.Since.IsZero():
		return "check"
	}
	return "none"
}

func (w *world) issue(life time.Duration) {
	chain, key := lab.SelfSigned(w.Now, w.Now.Add(life), host)
	pair := must.Get(certificates.Parse([]byte(chain), []byte(key))).Seal(w.vault, host, api.LetsEncrypt)
	w.update(host, func(c *record.Certificate) { certificates.Install(c, pair, w.Now) })
}

func (w *world) setSecret(from, until time.Duration) {
	chain, key := lab.SelfSigned(w.Now.Add(from), w.Now.Add(until), host)
	w.Must(func(tx *state.Tx) {
		must.Get(commands.PutSecret(tx, "default", "tls", []byte(chain+key), "test", w.vault.Seal))
	})
}

// problems gives their codes, once they have had time to be found.
func (w *world) problems() (codes string) {
	w.Advance(time.Second)
	for _, p := range problems.List(w.View()) {
		codes += string(p.Code)
	}
	return codes
}

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("%s: got %v, want %v", what, got, want)
	}
}

func TestNoNameFailsFiveValidationsInAnHourWhateverHappens(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		w, names := newWorld(t), []string{host, "*." + host}
		serve := func(*rapid.T) { w.serve(fmt.Sprintf(`"hosts": [%q, %q]`, names[0], names[1])) }
		serve(t)
		var failures []time.Time
		t.Repeat(map[string]func(*rapid.T){
			"apply":   serve,
			"delete":  func(*rapid.T) { w.remove() },
			"restart": func(*rapid.T) { w.Restart() },
			"wait":    func(t *rapid.T) { w.Advance(time.Duration(rapid.IntRange(1, 130).Draw(t, "minutes")) * time.Minute) },
			"retry": func(t *rapid.T) {
				_ = w.Do(func(tx *state.Tx) error { return certificates.Retry(tx, rapid.SampledFrom(names).Draw(t, "name")) })
			},
			"another authority": func(t *rapid.T) {
				change := api.ACMEChange{Directory: new(rapid.SampledFrom([]string{"", "https://127.0.0.1/dir"}).Draw(t, "directory"))}
				must.Do(t, w.Do(func(tx *state.Tx) error { return certificates.ChangeSettings(tx, w.vault, change) }))
			},
			"": func(t *rapid.T) {
				for _, name := range names {
					if w.task(name) != "order" {
						continue
					}
					w.update(name, func(c *record.Certificate) {
						c.Order = &record.Order{Challenge: record.Challenge{Answer: "x"}}
						certificates.Fail(c, certificates.Setback{Reason: "no", Refused: true}, w.Now)
					})
					failures = slices.DeleteFunc(append(failures, w.Now), func(at time.Time) bool { return w.Now.Sub(at) > time.Hour })
				}
				if len(failures) == 0 && w.row(host) != nil && w.row(host).Failure.Count == 0 || len(failures) >= 5 {
					t.Fatalf("the failures of the last hour are at %v", failures)
				}
			},
		})
	})
}

func TestAnAccountPlacesFewerThan300OrdersInThreeHours(t *testing.T) {
	w, account, placed := newWorld(t), new(record.Account), 0
	began := w.Now
	for range 1000 {
		w.Now = w.Now.Add(time.Second)
		if certificates.CountOrder(account, w.Now) {
			placed++
		}
	}
	equal(t, "orders", placed, 290)
	w.Must(func(tx *state.Tx) { state.Accounts.Put(tx, state.AccountKey(tx.ACME()), account) })
	w.Restart()
	_, free := certificates.AccountFree(w.View())
	equal(t, "the next order", free.Sub(began), 3*time.Hour+time.Second)
	equal(t, "an order then", certificates.CountOrder(account, free), true)
	equal(t, "a second one", certificates.CountOrder(account, free), false)
}

func TestRenewalComesByItselfAndAFailingOneIsAProblem(t *testing.T) {
	w := newWorld(t)
	w.serve(`"hosts": ["` + host + `"]`)
	equal(t, "the first task", w.task(host), "order")
	w.issue(90 * day)
	issued := w.Now
	equal(t, "the task after that", w.task(host), "none")
	advise := func(advice certificates.Advice) {
		equal(t, "the task", w.task(host), "check")
		w.update(host, func(c *record.Certificate) { certificates.Advise(c, advice, w.Now) })
		equal(t, "the task after advice", w.task(host), "none")
	}
	w.Advance(time.Hour)
	advise(certificates.Advice{})
	equal(t, "the renewal without advice", w.row(host).RenewAt.Sub(issued), 60*day)
	w.Advance(6 * time.Hour)
	advise(certificates.Advice{Start: issued.Add(200 * day), End: issued.Add(300 * day), RetryAfter: issued.Add(100 * day)})
	equal(t, "the renewal after advice to wait past the end", w.row(host).RenewAt.Sub(issued), 81*day)
	w.Advance(day)
	advise(certificates.Advice{Start: w.Now.Add(time.Hour), End: w.Now.Add(2 * time.Hour)})
	w.Restart()
	w.Advance(2 * time.Hour)
	for range 3 {
		equal(t, "the task in the window", w.task(host), "order")
		equal(t, "problems", w.problems(), "")
		w.update(host, func(c *record.Certificate) { certificates.Fail(c, certificates.Setback{Reason: "away"}, w.Now) })
		equal(t, "the task after a failure", w.task(host), "none")
		w.Advance(time.Minute)
	}
	equal(t, "problems", w.problems(), "certificate_failed")
	equal(t, "the state", certificates.Show(w.View(), w.row(host)).State, api.CertificateValid)
	w.Advance(89 * day)
	equal(t, "it is valid after its end", w.row(host).Valid(), false)
	w.issue(90 * day)
	equal(t, "problems after a renewal", w.problems(), "")

	w.remove()
	w.Advance(89 * day)
	equal(t, "an unused one is kept, and not renewed", w.row(host) != nil && w.task(host) == "none", true)
	w.Advance(day)
	equal(t, "an unused one after its end", w.row(host), nil)
}

func TestARenewalThatIsHeldUpIsAProblemBeforeTheCertificateExpires(t *testing.T) {
	for cause, holdUp := range map[string]func(*world){
		"nothing answers its task": func(*world) {},
		"one long Retry-After": func(w *world) {
			limited := certificates.Setback{Reason: "too many", RetryAfter: w.Now.Add(7 * day)}
			w.update(host, func(c *record.Certificate) { certificates.Fail(c, limited, w.Now) })
		},
	} {
		t.Run(cause, func(t *testing.T) {
			w := newWorld(t)
			w.serve(`"hosts": ["` + host + `"]`)
			w.issue(6 * day)
			w.Advance(4 * day)
			holdUp(w)
			w.Advance(23 * time.Hour)
			equal(t, "problems while there is time", w.problems(), "")
			w.Advance(time.Hour)
			equal(t, "problems on the last day", w.problems(), "certificate_failed")
			w.Advance(2 * day)
			equal(t, "problems after the end", w.problems(), "certificate_failed")
			w.issue(6 * day)
			equal(t, "problems after a renewal", w.problems(), "")
		})
	}
}

func TestASuspendedWorkloadsCertificateIsNoProblem(t *testing.T) {
	w := newWorld(t)
	w.serve(`"hosts": ["` + host + `"]`)
	w.update(host, func(c *record.Certificate) {
		certificates.Fail(c, certificates.Setback{Reason: "no", Refused: true}, w.Now)
	})
	equal(t, "problems", w.problems(), "certificate_failed")
	for _, suspended := range []bool{true, false} {
		w.Must(func(tx *state.Tx) {
			tx.UpdateWorkload("default/web", func(w *record.Workload) { w.Suspended = suspended })
		})
		equal(t, fmt.Sprint("no problem while suspended is ", suspended), w.problems() == "", suspended)
	}
}

func TestALocalCertificateRenewsItself(t *testing.T) {
	w := newWorld(t)
	w.serve(`"hosts": ["shop.test"]`)
	serials := map[string]bool{}
	for range 200 {
		served := w.row("shop.test").Served()
		equal(t, "it has weeks to live", served.NotAfter.Sub(w.Now) > 28*day, true)
		serials[served.Serial] = true
		w.Advance(day)
	}
	equal(t, "certificates in 200 days", len(serials), 4)
}

func TestASecretsCertificateFollowsTheClockAndBridgesAMoveToTheAuthority(t *testing.T) {
	w := newWorld(t)
	w.setSecret(0, 100*day)
	w.serve(`"hosts": ["` + host + `"], "tls": {"secret": "tls"}`)
	w.Advance(78 * day)
	equal(t, "problems", w.problems(), "")
	w.Advance(day)
	equal(t, "problems in the last 21 days", w.problems(), "certificate_expiring")
	w.Advance(21 * day)
	equal(t, "problems after the end", w.problems(), "certificate_failed")
	equal(t, "the state", certificates.Show(w.View(), w.row(host)).State, api.CertificateFailed)
	w.setSecret(time.Hour, 100*day)
	equal(t, "it is valid too early", w.row(host).Valid(), false)
	w.Advance(time.Hour)
	equal(t, "problems once the next has begun", w.problems(), "")

	supplied := w.row(host).Served()
	w.serve(`"hosts": ["` + host + `"]`)
	equal(t, "what is served during the order", w.row(host).Served(), supplied)
	w.issue(90 * day)
	equal(t, "where it comes from after that", w.row(host).Served().Origin, api.LetsEncrypt)
}
