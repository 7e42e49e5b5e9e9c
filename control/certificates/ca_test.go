package certificates

import (
	"crypto/rand"
	"crypto/x509"
	"net"
	"testing"
	"time"

	"github.com/zero/zero/control/auth"
	"github.com/zero/zero/internal/must"
)

func TestWhoeverHasTheCAsKeyCanSignForNoPublicName(t *testing.T) {
	vault := must.Get(auth.OpenVault(auth.NewKey()))
	ca := must.Get(OpenCA(vault, "one"))
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM([]byte(ca.PEM()))
	for name, accepted := range map[string]bool{
		"localhost": true, "a.b.test": true, "a.internal": true,
		"example.com": false, "test.example.com": false, "contest": false, "192.0.2.1": false, "2001:db8::1": false,
	} {
		template := &x509.Certificate{DNSNames: []string{name}, NotAfter: time.Now().Add(time.Hour)}
		if ip := net.ParseIP(name); ip != nil {
			template.DNSNames, template.IPAddresses = nil, []net.IP{ip}
		} else if isLocal(name) != accepted {
			t.Errorf("%s is taken for the wrong kind of name", name)
		}
		der := must.Get(x509.CreateCertificate(rand.Reader, template, ca.certificate, ca.key.Public(), ca.key))
		if _, err := must.Get(x509.ParseCertificate(der)).Verify(x509.VerifyOptions{DNSName: name, Roots: roots}); err == nil != accepted {
			t.Errorf("%s: %v", name, err)
		}
	}
	if must.Get(OpenCA(vault, "two")).key.Equal(ca.key) {
		t.Error("two clusters have one CA")
	}
}
