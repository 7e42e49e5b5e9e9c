package control_test

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/zero/zero/client"
	"github.com/zero/zero/control"
	"github.com/zero/zero/internal/must"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/link"
	"github.com/zero/zero/test/lab"
)

// site is a workload that serves some host names, with a tls as JSON text.
func site(name, tls string, hosts ...string) workload {
	return workload{name: name, pod: public(fmt.Sprintf(`"http": {"hosts": %s, "tls": %s}`, must.Get(json.Marshal(hosts)), tls))}
}

const auto = `"auto"`

// addWebNode adds a node whose agent is new enough to serve host names.
func (c *cluster) addWebNode(name string) *agent {
	a := c.addNode(name)
	a.disconnect()
	a.query = "?" + link.ThisRelease("test").Query().Encode()
	a.connect()
	return a
}

// served waits until the node has a certificate for a host name other than some earlier one, which may be nil.
func (a *agent) served(host string, earlier *link.Certificate) (found *link.Certificate) {
	a.c.Helper()
	a.until(func() bool {
		found = a.certificates[host]
		return found != nil && (earlier == nil || !bytes.Equal(found.Chain, earlier.Chain))
	})
	return found
}

// verify says why a client that trusts one CA would refuse a certificate for a name.
func verify(served *link.Certificate, ca, name string) error {
	pair := must.Get(tls.X509KeyPair(served.Chain, served.Key))
	options := x509.VerifyOptions{DNSName: name, Roots: x509.NewCertPool(), Intermediates: x509.NewCertPool()}
	options.Roots.AppendCertsFromPEM([]byte(ca))
	options.Intermediates.AppendCertsFromPEM(served.Chain)
	return failure(pair.Leaf.Verify(options))
}

func (c *cluster) certificate(host string) (found api.Certificate) {
	list := must.Get(client.Get(c.ctx, c.client, api.ListCertificates, client.At())).Certificates
	if i := slices.IndexFunc(list, func(one api.Certificate) bool { return one.Host == host }); i >= 0 {
		found = list[i]
	}
	return found
}

// problem waits until a workload has a problem, or if not wanted until it has none.
func (c *cluster) problem(name string, code api.ProblemCode, wanted bool) (message string) {
	c.Helper()
	lab.Eventually(c, func() error {
		list := must.Get(client.Get(c.ctx, c.client, api.ListProblems, client.At())).Problems
		i := slices.IndexFunc(list, func(p api.Problem) bool { return p.Name == name && p.Code == code })
		if i >= 0 {
			message = list[i].Message
		}
		if i >= 0 != wanted {
			return fmt.Errorf("the problems are %+v", list)
		}
		return nil
	})
	return message
}

// requireHidden looks for the start of each key's secret part, as PEM and JSON would hold it, in all that control shows or stores.
func (c *cluster) requireHidden(keys ...[]byte) {
	c.Helper()
	seen := c.backUp()
	for _, path := range []string{"/v1/certificates", "/v1/acme", "/v1/audit", "/v1/problems", "/v1/namespaces/default/workloads"} {
		_, body := c.raw("GET", path, c.config.Token, "")
		seen = append(seen, body...)
	}
	for _, key := range keys {
		lines := bytes.Split(key, []byte("\n"))
		for _, form := range [][]byte{lines[len(lines)/2], []byte(base64.StdEncoding.EncodeToString(key)), []byte("PRIVATE KEY")} {
			equal(c, "sight of a key", bytes.Contains(seen, form), false)
		}
	}
}

func TestLocalNamesGetCertificatesFromTheClustersOwnCA(t *testing.T) {
	c := newCluster(t)
	ca := must.Get(client.Get(c.ctx, c.client, api.GetClusterCA, client.At())).PEM
	a, old := c.addWebNode("a"), c.addNode("old")
	web := site("web", auto, "localhost", "shop.test", "*.box.internal")
	planned := must.Get(c.plan(web)).Certificates
	equal(t, "the plan", fmt.Sprint(planned), "[{[localhost shop.test *.box.internal] cluster_ca   []}]")
	c.deploy(web)
	c.deploy(site("plain", `"none"`, "plain.test"))
	equal(t, "the state in the apply's own commit", c.certificate("shop.test").State, api.CertificateValid)
	equal(t, "that of a name without TLS", c.certificate("plain.test").Host, "")
	c.await("web", api.WorkloadReady)
	shop := a.served("shop.test", nil)
	c.check(verify(shop, ca, "shop.test"))
	c.check(verify(a.served("localhost", nil), ca, "localhost"))
	c.check(verify(a.served("*.box.internal", nil), ca, "one.box.internal"))
	contains(t, fmt.Sprint(verify(shop, c.config.CA, "shop.test")), "unknown authority")
	old.until(func() bool { return strings.Contains(old.received.String(), "plain.test") })
	old.until(func() bool { return len(old.certificates) == 0 })
	c.requireHidden(shop.Key)

	c.remove("web")
	a.until(func() bool { return len(a.certificates) == 0 })
	equal(t, "the listing of an unused one", c.certificate("shop.test").Host, "")
	c.deploy(web)
	equal(t, "the chain after applying again", string(a.served("shop.test", nil).Chain), string(shop.Chain))

	backup, key := c.backUp(), must.Get(os.ReadFile(filepath.Join(c.dir, "secrets.key")))
	serial := c.certificate("shop.test").Serial
	c.stop()
	c.dir = t.TempDir()
	c.check(os.WriteFile(filepath.Join(c.dir, "secrets.key"), key, 0o600))
	c.check(c.restore(backup, control.Config{Dir: c.dir}))
	c.start()
	equal(t, "the CA after a restore", must.Get(client.Get(c.ctx, c.client, api.GetClusterCA, client.At())).PEM, ca)
	equal(t, "the serial after a restore", c.certificate("shop.test").Serial, serial)
}

func TestACertificateFromASecretIsCheckedAndOutlastsABadVersion(t *testing.T) {
	c := newCluster(t)
	a, now := c.addWebNode("a"), time.Now()
	const host, day = "shop.example.com", 24 * time.Hour
	web := site("web", `{"secret": "tls"}`, host, "*.box.example.com")
	pair := func(from, until time.Duration, hosts ...string) string {
		certificate, key := lab.SelfSigned(now.Add(from), now.Add(until), hosts...)
		return "a remark\n" + key + certificate
	}
	c.refused(failure(c.plan(web)), api.Invalid, "has no secret")
	certificate, _ := lab.SelfSigned(now, now.Add(day), host)
	_, otherKey := lab.SelfSigned(now, now.Add(day), host)
	for value, fault := range map[string]string{
		"hunter2": "holds no certificate", certificate: "holds no private key", certificate + otherKey: "do not belong together",
		certificate + otherKey + strings.Repeat(" ", 40<<10): "larger than 32 KiB",
		pair(-day, day, host, "one.box.example.com"):         "does not cover *.box.example.com",
		pair(-2*day, -day, host):                             "expired at", pair(day, 2*day, host): "not valid until",
	} {
		c.setSecret("tls", value)
		c.refused(failure(c.plan(web)), api.Invalid, "pod.listens[0].public.http.tls.secret", fault)
	}

	good := c.setSecret("tls", pair(-day, 90*day, "*.example.com", "*.box.example.com")).Version
	c.deploy(web)
	c.await("web", api.WorkloadReady)
	first := a.served(host, nil)
	c.check(verify(first, string(first.Chain), host))
	equal(t, "a key in the chain", bytes.Contains(first.Chain, []byte("KEY")), false)
	c.requireHidden(first.Key)
	c.refused(c.deleteSecret("tls", ""), api.Conflict, "is served with the certificate in the secret tls")

	c.setSecret("tls", pair(-day, day, "elsewhere.example.org"))
	contains(t, c.problem("web", api.ProblemCertificateFailed, true), "keeps a certificate", "does not cover", "zero secret set tls")
	c.refused(c.deleteSecret("tls", fmt.Sprint(good)), api.Conflict, "is served with")
	contains(t, fmt.Sprint(must.Get(c.plan(web)).Warnings), "does not cover")
	c.stop()
	a.disconnect()
	c.start()
	a.connect()
	c.await("web", api.WorkloadReady)
	equal(t, "the chain beside a bad version", string(a.served(host, nil).Chain), string(first.Chain))

	c.setSecret("tls", pair(-80*day, 10*day, host, "*.box.example.com"))
	a.served(host, first)
	contains(t, c.problem("web", api.ProblemCertificateExpiring, true), "the one in the secret tls expires at")
	c.problem("web", api.ProblemCertificateFailed, false)
	c.check(c.deleteSecret("tls", fmt.Sprint(good)))

	c.remove("web")
	c.problem("web", api.ProblemCertificateExpiring, false)
	must.Get(client.Call(c.ctx, c.client, api.CreateNamespace, client.At(), api.NewNamespace{Name: "other"}))
	plan := must.Get(client.Send[api.Plan](c.ctx, c.client, api.PlanWorkload.Endpoint, client.At("other", "web"),
		strings.NewReader(site("web", auto, host).String())))
	must.Get(client.Call(c.ctx, c.client, api.ApplyWorkload, client.At("other", "web"), plan.Apply()))
	equal(t, "what another namespace is served with", c.certificate(host).Serial, "")
	a.until(func() bool { return len(a.certificates) == 0 })
	c.check(c.deleteSecret("tls", ""))
}
