// Package uplink is the agent's end of its connection to control.
package uplink

import (
	"bytes"
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"slices"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/zero/zero/client"
	"github.com/zero/zero/internal/fsutil"
	"github.com/zero/zero/internal/stored"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/link"
)

// identityMigrations are those of identity.json.
var identityMigrations stored.Migrations

// identity is what a node keeps in order to reach control. Its keys and certificates are PEM text.
type identity struct {
	Format      int      `json:"format"`
	URL         string   `json:"url"`
	URLs        []string `json:"urls,omitempty"`
	CA          string   `json:"ca"`
	Key         string   `json:"key"`
	Certificate string   `json:"certificate"`
}

// Open reads the node's identity. A node that has none yet joins with the token, under the request's name and labels.
func Open(ctx context.Context, file, joinToken string, request link.Join) (*Member, error) {
	id, err := stored.ReadJSON[identity](file, identityMigrations)
	if errors.Is(err, fs.ErrNotExist) {
		id = new(identity)
	} else if err != nil {
		return nil, err
	}
	if joinToken != "" {
		if err := id.join(ctx, file, joinToken, request); err != nil {
			return nil, err
		}
	}
	if id.Certificate == "" {
		return nil, errors.New("this node has not joined a cluster: get a token with zero node join-token, and pass it with --join")
	}
	return newMember(id, file)
}

func (id *identity) save(file string) error {
	id.Format = identityMigrations.Format()
	data, err := json.Marshal(id)
	if err != nil {
		return err
	}
	return fsutil.WriteDurably(file, data, 0o600)
}

// join is safe to repeat. A node that has joined takes only control's address from the token.
func (id *identity) join(ctx context.Context, file, joinToken string, request link.Join) error {
	token, err := link.ParseToken(joinToken)
	if err != nil {
		return err
	}
	moved := id.URL != token.URL || !slices.Equal(id.URLs, token.URLs)
	id.URL, id.URLs = token.URL, token.URLs
	if id.Certificate != "" {
		if ca, _ := pem.Decode([]byte(id.CA)); ca == nil || !token.Pins(ca.Bytes) {
			return fmt.Errorf("this node belongs to another cluster than the join token's: give it a new --dir, "+
				"or remove %s to leave that cluster", file)
		}
		if !moved { // so that it starts on a full disk
			return nil
		}
		return id.save(file)
	}
	control := client.ForToken(token)
	request.Secret = token.Secret
	if err := id.certify(ctx, file, control, link.JoinPath, request); err != nil {
		return fmt.Errorf("joining the cluster: %w", err)
	}
	return nil
}

// certify has control sign the node's key, and keeps the certificate.
func (id *identity) certify(ctx context.Context, file string, control *client.Client, path string, request link.Join) (err error) {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	defer control.HTTP().CloseIdleConnections() // they present the old certificate, or none
	request.CSR, err = id.certificateRequest(request.Name)
	if err != nil {
		return err
	}
	// The key is kept first, so that a join whose answer is lost can be made again.
	if err := id.save(file); err != nil {
		return err
	}
	body, err := json.Marshal(request)
	if err != nil {
		return err
	}
	release := client.Target{Query: link.ThisRelease(request.Version).Query()}
	joined, err := client.Send[link.Joined](ctx, control, api.Endpoint{Method: http.MethodPost, Path: path}, release, bytes.NewReader(body))
	if err != nil {
		return err
	}
	id.CA, id.Certificate = joined.CA, joined.Certificate
	return id.save(file)
}

func (id *identity) certificateRequest(name string) (string, error) {
	if id.Key == "" {
		key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
		if err != nil {
			return "", err
		}
		encoded, err := x509.MarshalPKCS8PrivateKey(key)
		if err != nil {
			return "", err
		}
		id.Key = string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: encoded}))
	}
	block, _ := pem.Decode([]byte(id.Key))
	if block == nil {
		return "", errors.New("the node's key is not PEM text")
	}
	key, err := x509.ParsePKCS8PrivateKey(block.Bytes)
	if err != nil {
		return "", err
	}
	request, err := x509.CreateCertificateRequest(rand.Reader, &x509.CertificateRequest{Subject: pkix.Name{CommonName: name}}, key)
	return string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE REQUEST", Bytes: request})), err
}
