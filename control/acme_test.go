package control_test

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"path"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/miekg/dns"

	"github.com/zero/zero/client"
	"github.com/zero/zero/internal/must"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/test/lab"
	"github.com/zero/zero/test/lab/pebble"
)

const shopHost = "shop.example.com"

func (c *cluster) changeACME(change api.ACMEChange) (api.ACME, error) {
	return client.Call(c.ctx, c.client, api.UpdateACME, client.At(), change)
}

// useAuthority starts one, and has the cluster ask it.
func (c *cluster) useAuthority(options pebble.Options) *pebble.Authority {
	authority := pebble.Start(c, must.Get(net.Listen("tcp", "127.0.0.1:0")), options)
	must.Get(c.changeACME(api.ACMEChange{Directory: &authority.Directory, CABundle: &authority.Bundle}))
	c.Cleanup(func() { c.stop() }) // before the authority, which waits for its requests to end
	return authority
}

func (c *cluster) retry(host string) api.Certificate {
	return must.Get(client.Get(c.ctx, c.client, api.RetryCertificate, client.At(host)))
}

// ServeHTTP answers challenges, as the node's proxy would.
func (a *agent) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	a.mutex.Lock()
	defer a.mutex.Unlock()
	if answer := a.challenges[path.Base(r.URL.Path)]; answer != nil {
		_, _ = io.WriteString(w, *answer)
	} else {
		http.NotFound(w, r)
	}
}

func TestATestsControlAsksNoAuthorityBeyondLoopback(t *testing.T) {
	c := newCluster(t)
	c.addWebNode("a")
	web := site("web", auto, shopHost)
	equal(t, "the authority of the plan", must.Get(c.plan(web)).Certificates[0].Directory, api.LetsEncrypt)
	c.deploy(web)
	contains(t, c.await("web", api.WorkloadStalled).Reason, "may ask only an authority at a loopback address")
}

func TestACertificateIsOrderedOnceThroughAnyNodeAndRenewedWhenTheAuthoritySays(t *testing.T) {
	c := newCluster(t)
	authority := c.useAuthority(pebble.Options{})
	a, slow := c.addWebNode("a"), c.addWebNode("slow")
	authority.Point(shopHost, slow)
	web := site("web", auto, shopHost)
	equal(t, "the authority of the plan", must.Get(c.plan(web)).Certificates[0].Directory, authority.Directory)

	slow.until(func() bool { slow.withholds = true; return true })
	c.deploy(web)
	a.until(func() bool { return len(a.challenges) == 1 })
	waiting := c.poll("web", func(w api.Workload, _ error) bool { return strings.Contains(w.Status.Reason, "is being ordered") })
	equal(t, "the state without a certificate", waiting.Status.State, api.WorkloadProgressing)
	time.Sleep(time.Second)
	equal(t, "validations before every node has the challenge", authority.Count(pebble.Validate), 0)
	slow.confirmNetwork()
	c.await("web", api.WorkloadReady)
	a.until(func() bool {
		equal(t, "a node has it once the workload is ready", a.certificates[shopHost] != nil, true)
		return true
	})
	first := slow.served(shopHost, nil)
	c.check(verify(first, authority.Root, shopHost))
	a.until(func() bool { return len(a.challenges) == 0 })
	c.requireHidden(first.Key)

	c.remove("web")
	a.until(func() bool { return len(a.certificates) == 0 })
	c.deploy(web)
	equal(t, "the chain after applying again", string(a.served(shopHost, nil).Chain), string(first.Chain))
	c.refused(failure(client.Get(c.ctx, c.client, api.RetryCertificate, client.At("unknown.example.com"))), api.NotFound, "no workload")

	later := time.Now().Add(240 * time.Hour)
	authority.Advise(first.Chain, later, later.Add(time.Hour))
	c.retry(shopHost)
	c.poll("web", func(w api.Workload, _ error) bool { return w.Certificates[0].NextOrder.Sub(later).Abs() <= time.Hour })
	equal(t, "orders so far", authority.Count(pebble.NewOrder), 1)
	must.Get(c.changeACME(api.ACMEChange{Contact: new("ops@example.com")}))
	authority.Advise(first.Chain, time.Now().Add(-time.Hour), time.Now())
	c.retry(shopHost)
	second := a.served(shopHost, first)
	c.check(verify(second, authority.Root, shopHost))
	equal(t, "a key used twice", string(second.Key) == string(first.Key), false)
	contains(t, authority.Log(), "is a replacement of")
	equal(t, "orders and accounts", fmt.Sprint(authority.Count(pebble.NewOrder), authority.Count(pebble.NewAccount)), "2 1")
	equal(t, "changes of the contact", authority.Count(pebble.UpdateAccount), 1)

	other := c.useAuthority(pebble.Options{})
	failed := c.poll("web", func(w api.Workload, _ error) bool { return w.Certificates[0].Reason != "" })
	equal(t, "the state while another authority refuses", failed.Status.State, api.WorkloadReady)
	other.Point(shopHost, a)
	c.retry(shopHost)
	c.check(verify(a.served(shopHost, second), other.Root, shopHost))
}

func TestAShortLivedCertificateIsRenewedUnasked(t *testing.T) {
	c := newCluster(t)
	authority, a := c.useAuthority(pebble.Options{Lifetime: 40 * time.Second}), c.addWebNode("a")
	authority.Point(shopHost, a)
	c.deploy(site("web", auto, shopHost))
	first := a.served(shopHost, nil)
	authority.Advise(first.Chain, time.Now().Add(-time.Hour), time.Now())
	c.check(verify(a.served(shopHost, first), authority.Root, shopHost))
	contains(t, authority.Log(), "is a replacement of")
}

func TestAnOrderIsFinishedWhereverControlStoppedInIt(t *testing.T) {
	c := newCluster(t)
	authority, a := c.useAuthority(pebble.Options{}), c.addWebNode("a")
	for i, step := range []string{pebble.Validate, pebble.Finalize, pebble.Certificate} {
		host, reached := fmt.Sprint("n", i, ".example.com"), make(chan struct{})
		authority.Point(host, a)
		reach := sync.OnceFunc(func() { close(reached) })
		// The authority takes the step, and control never hears of that.
		authority.Intercept(func(at string, w http.ResponseWriter, r *http.Request, next http.Handler) {
			if at != step {
				next.ServeHTTP(w, r)
				return
			}
			answer := httptest.NewRecorder()
			next.ServeHTTP(answer, r)
			if answer.Code == http.StatusOK {
				reach()
				<-r.Context().Done()
			}
			for name, values := range answer.Header() {
				w.Header()[name] = values
			}
			w.WriteHeader(answer.Code)
			_, _ = answer.Body.WriteTo(w)
		})
		c.deploy(site(fmt.Sprint("web", i), auto, host))
		<-reached
		c.stop()
		a.disconnect()
		authority.Intercept(nil)
		c.start()
		a.connect()
		c.check(verify(a.served(host, nil), authority.Root, host))
		equal(t, "orders after a stop at "+step, authority.Count(pebble.NewOrder), i+1)
		equal(t, "certificates after a stop at "+step, authority.Count(pebble.Finalize), i+1)
	}
}

func TestAnAuthorityThatHasForgottenTheAccountGetsItAgain(t *testing.T) {
	c := newCluster(t)
	authority, a := c.useAuthority(pebble.Options{}), c.addWebNode("a")
	authority.Point(shopHost, a)
	authority.Intercept(func(step string, w http.ResponseWriter, r *http.Request, next http.Handler) {
		if step == pebble.NewOrder && authority.Count(pebble.NewAccount) == 1 {
			w.Header().Set("Content-Type", "application/problem+json")
			w.WriteHeader(http.StatusBadRequest)
			_, _ = io.WriteString(w, `{"type": "urn:ietf:params:acme:error:accountDoesNotExist"}`)
			return
		}
		next.ServeHTTP(w, r)
	})
	c.deploy(site("web", auto, shopHost))
	c.await("web", api.WorkloadStalled)
	c.retry(shopHost)
	c.await("web", api.WorkloadReady)
}

func TestAWrongRecordBacksOffThroughRestartsAndDeletes(t *testing.T) {
	c := newCluster(t)
	authority, a := c.useAuthority(pebble.Options{}), c.addWebNode("a")
	web := site("web", auto, shopHost)
	authority.Point(shopHost, http.NotFoundHandler())
	c.deploy(web)
	cause := []string{shopHost + " has no certificate", "returned 404", "A and AAAA records", "zero certificate retry " + shopHost}
	contains(t, c.await("web", api.WorkloadStalled).Reason, cause...)
	contains(t, c.problem("web", api.ProblemCertificateFailed, true), cause...)
	_, metrics := c.raw("GET", api.GetMetrics.Path, c.config.Token, "")
	contains(t, metrics, `zero_workload_stalled{namespace="default",workload="web"} 1`)
	equal(t, "problems of the rollout", c.problem("web", api.ProblemRolloutStalled, false), "")
	next := c.certificate(shopHost).NextOrder
	equal(t, "a wait of minutes", time.Until(next) > 3*time.Minute, true)

	c.remove("web")
	c.stop()
	a.disconnect()
	c.start()
	a.connect()
	c.deploy(web)
	equal(t, "the next order after a delete and a restart", c.certificate(shopHost).NextOrder.Equal(next), true)
	for range 3 {
		equal(t, "a retry", c.retry(shopHost).State, api.CertificatePending)
		c.await("web", api.WorkloadStalled)
	}
	refused := c.retry(shopHost)
	equal(t, "a fifth try", refused.State, api.CertificateFailed)
	equal(t, "its wait is most of an hour", time.Until(refused.NextOrder) > 50*time.Minute, true)
	equal(t, "validations", authority.Count(pebble.Validate), 4)

	const mended = "mended.example.com"
	c.deploy(site("mended", auto, mended))
	contains(t, c.await("mended", api.WorkloadStalled).Reason, "could not resolve")
	authority.Point(mended, a)
	c.retry(mended)
	c.await("mended", api.WorkloadReady)
	c.problem("mended", api.ProblemCertificateFailed, false)
}

func TestRetryAfterBindsEvenAnOperator(t *testing.T) {
	c := newCluster(t)
	authority, a := c.useAuthority(pebble.Options{}), c.addWebNode("a")
	var refusals atomic.Int32
	refuse := func(status int, kind string) {
		refusals.Store(0)
		authority.Intercept(func(step string, w http.ResponseWriter, r *http.Request, next http.Handler) {
			if step != pebble.NewOrder {
				next.ServeHTTP(w, r)
				return
			}
			refusals.Add(1)
			w.Header().Set("Content-Type", "application/problem+json")
			w.Header().Set("Retry-After", "7200")
			w.WriteHeader(status)
			_, _ = fmt.Fprintf(w, `{"type": "urn:ietf:params:acme:error:%s", "detail": "too many\n\u001b[2J"}`, kind)
		})
	}
	refuse(http.StatusTooManyRequests, "rateLimited")
	c.deploy(site("web", auto, shopHost))
	contains(t, c.await("web", api.WorkloadStalled).Reason, "a limit of the authority's has been reached: too many [2J;")
	equal(t, "the wait after a retry", time.Until(c.retry(shopHost).NextOrder).Round(time.Hour), 2*time.Hour)

	authority.Intercept(nil)
	authority.Point("other.example.com", a)
	c.deploy(site("other", auto, "other.example.com"))
	c.await("other", api.WorkloadReady)

	refuse(http.StatusServiceUnavailable, "serverInternal")
	c.deploy(site("third", auto, "third.example.com"))
	c.await("third", api.WorkloadStalled)
	c.deploy(site("fourth", auto, "fourth.example.com"))
	c.poll("fourth", func(w api.Workload, _ error) bool {
		return strings.Contains(w.Status.Reason, "limits allow its order at")
	})
	equal(t, "requests to an authority that is away", refusals.Load(), 1)
}

func TestAWildcardIsValidatedByControlsOwnNameServer(t *testing.T) {
	c := newCluster(t)
	authority, a := c.useAuthority(pebble.Options{}), c.addWebNode("a")
	const address, wildcard, challenge = "127.0.53.1:53", "*.box.example.com", "_acme-challenge.box.example.com"
	must.Get(c.changeACME(api.ACMEChange{DNSListen: new(address)}))
	web := site("web", auto, wildcard)
	records := must.Get(c.plan(web)).Certificates[0].Records
	equal(t, "the first record", records[0], challenge+". NS zero-control.box.example.com.")

	taken := must.Get(net.Listen("tcp", address)) // which also shows that control does not listen yet
	c.deploy(web)
	contains(t, c.await("web", api.WorkloadStalled).Reason, "address already in use", "--dns-listen")
	equal(t, "orders that could not be validated", authority.Count(pebble.NewOrder), 0)
	taken.Close()
	c.retry(wildcard)
	contains(t, c.await("web", api.WorkloadStalled).Reason, append(records, address)...)

	authority.Delegate(challenge, func(ctx context.Context) (net.Conn, error) { return new(net.Dialer).DialContext(ctx, "udp", address) })
	c.retry(wildcard)
	c.await("web", api.WorkloadReady)
	c.check(verify(a.served(wildcard, nil), authority.Root, "one.box.example.com"))

	ask := func(name string, kind uint16) string {
		reply, _, err := (&dns.Client{Net: "tcp", Timeout: testTimeout}).Exchange(new(dns.Msg).SetQuestion(name+".", kind), address)
		c.check(err)
		return fmt.Sprint(dns.RcodeToString[reply.Rcode], reply.Answer)
	}
	equal(t, "the challenge once it is over", ask(challenge, dns.TypeTXT), "NOERROR[]")
	contains(t, ask("_ACME-challenge.Box.example.com", dns.TypeNS), "_ACME-challenge.Box.example.com.", "zero-control.box.example.com.")
	for _, name := range []string{"box.example.com", "_acme-challenge.example.com", "x." + challenge, "example.org"} {
		equal(t, name, ask(name, dns.TypeTXT), "REFUSED[]")
	}
	c.remove("web")
	lab.Eventually(t, func() error {
		listener, err := net.Listen("tcp", address)
		if err == nil {
			listener.Close()
		}
		return err
	})
}

func TestTheAuthoritysSettingsAreCheckedAndMendAFailedOrder(t *testing.T) {
	c := newCluster(t)
	for field, change := range map[string]api.ACMEChange{
		"directory": {Directory: new("http://127.0.0.1/dir")}, "contact": {Contact: new("Ops <ops@example.com>")},
		"ca_bundle": {CABundle: new("words")}, "eab_key": {EABKeyID: new("id")}, "dns_listen": {DNSListen: new("53")},
	} {
		c.refused(failure(c.changeACME(change)), api.Invalid, field)
	}
	const key = "c2VjcmV0LW9mLXRoZS1leHRlcm5hbC1hY2NvdW50LTAxMjM0NTY3ODk"
	authority, a := c.useAuthority(pebble.Options{EABKeys: map[string]string{"kid": key}}), c.addWebNode("a")
	authority.Point(shopHost, a)
	must.Get(c.changeACME(api.ACMEChange{CABundle: new("")}))
	c.deploy(site("web", auto, shopHost))
	contains(t, c.await("web", api.WorkloadStalled).Reason, "unknown authority", "--ca-bundle")
	must.Get(c.changeACME(api.ACMEChange{CABundle: &authority.Bundle}))
	contains(t, c.await("web", api.WorkloadStalled).Reason, "--eab-key-id")
	must.Get(c.changeACME(api.ACMEChange{EABKeyID: new("kid"), EABKey: new(key), Contact: new("ops@example.com")}))
	c.await("web", api.WorkloadReady)
	c.requireHidden([]byte(key))
	equal(t, "the settings for another authority", must.Get(c.changeACME(api.ACMEChange{Directory: new("https://127.0.0.1:1/dir")})),
		api.ACME{Directory: "https://127.0.0.1:1/dir", Contact: "ops@example.com", DNSListen: ":53"})
}
