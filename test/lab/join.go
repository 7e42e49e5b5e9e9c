package lab

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"net/http"

	"github.com/zero/zero/client"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/link"
)

// JoinSecret is that of a new join token.
func (z *Zero) JoinSecret() string {
	z.t.Helper()
	token, err := link.ParseToken(Call(z, api.CreateJoinToken, client.At(), api.NewJoinToken{}).Token)
	z.must(err)
	return token.Secret
}

// JoinWithoutAgent joins a node that has no agent, and gives a client with its certificate.
func (z *Zero) JoinWithoutAgent(ctx context.Context, request link.Join) (*client.Client, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	csr, err := x509.CreateCertificateRequest(rand.Reader, &x509.CertificateRequest{}, key)
	if err != nil {
		return nil, err
	}
	request.CSR = string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE REQUEST", Bytes: csr}))
	route := api.Route[link.Join, link.Joined]{Endpoint: api.Endpoint{Method: http.MethodPost, Path: link.JoinPath}}
	joined, err := client.Call(ctx, z.Client, route, client.At(), request)
	block, _ := pem.Decode([]byte(joined.Certificate))
	if block == nil {
		return nil, errors.Join(errors.New("control gave no certificate"), err)
	}
	node, err := client.New(api.ClientConfig{URL: z.Client.URL(), CA: joined.CA},
		tls.Certificate{Certificate: [][]byte{block.Bytes}, PrivateKey: key})
	if err == nil {
		node.HTTP().Transport.(*http.Transport).DialContext = z.Host.Dial
	}
	return node, err
}
