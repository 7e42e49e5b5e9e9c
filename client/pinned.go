package client

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"net/http"
	"net/url"

	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/link"
)

// ForToken makes a client that trusts a server only if the CA that a join token pins has signed its certificate for one of the
// token's addresses.
func ForToken(token link.Token) *Client {
	c := NewWithTLS(token.URL, "", &tls.Config{InsecureSkipVerify: true, VerifyConnection: func(state tls.ConnectionState) (err error) {
		roots := x509.NewCertPool()
		for _, certificate := range state.PeerCertificates {
			if token.Pins(certificate.Raw) {
				roots.AddCert(certificate)
			}
		}
		for _, address := range append([]string{token.URL}, token.URLs...) {
			var control *url.URL
			control, err = url.Parse(address)
			if err != nil {
				return err
			}
			_, err = state.PeerCertificates[0].Verify(x509.VerifyOptions{Roots: roots, DNSName: control.Hostname()})
			if err == nil {
				return nil
			}
		}
		return &tls.CertificateVerificationError{UnverifiedCertificates: state.PeerCertificates, Err: err}
	}})
	c.AlsoAt(token.URLs)
	return c
}

// FetchKey asks the active control process for the secrets' key, with a standby's join token.
func FetchKey(ctx context.Context, token link.Token) (link.Key, error) {
	active := ForToken(token)
	defer active.HTTP().CloseIdleConnections()
	route := api.Route[link.Join, link.Key]{Endpoint: api.Endpoint{Method: http.MethodPost, Path: link.KeyPath}}
	return Call(ctx, active, route, At(), link.Join{Secret: token.Secret})
}

// ConfigFor fetches the CA that a login pins, and gives the configuration that trusts it alone. It sends no token.
func ConfigFor(ctx context.Context, login link.Token) (api.ClientConfig, error) {
	c := ForToken(login)
	conn, err := c.finder.dial(ctx, "", "")
	if err != nil {
		return api.ClientConfig{}, c.unreachable(ctx, err)
	}
	defer conn.Close()
	config := api.ClientConfig{URL: login.URL, URLs: login.URLs, Token: login.Secret}
	for _, certificate := range conn.(*tls.Conn).ConnectionState().PeerCertificates {
		if login.Pins(certificate.Raw) {
			config.CA = string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate.Raw}))
		}
	}
	return config, nil
}
