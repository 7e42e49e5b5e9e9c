package certificates

import (
	"bytes"
	"cmp"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/zero/zero/control/auth"
	"github.com/zero/zero/control/record"
	"github.com/zero/zero/schemas/strict"
)

// maxPEMBytes bounds what every node is sent for one host name.
const maxPEMBytes = 32 << 10

// Pair is a chain and the key of its first certificate.
type Pair struct {
	leaf  *x509.Certificate
	chain string
	key   []byte
}

// NewKey makes a key, and gives it in PEM too.
func NewKey() (*ecdsa.PrivateKey, []byte, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, nil, err
	}
	der, err := x509.MarshalPKCS8PrivateKey(key)
	return key, keyPEM(der), err
}

// ParseKey reads the PEM that NewKey gave.
func ParseKey(text []byte) (*ecdsa.PrivateKey, error) {
	if block, _ := pem.Decode(text); block != nil {
		parsed, _ := x509.ParsePKCS8PrivateKey(block.Bytes)
		if key, ok := parsed.(*ecdsa.PrivateKey); ok {
			return key, nil
		}
	}
	return nil, errors.New("a stored key cannot be read")
}

func keyPEM(der []byte) []byte {
	return pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: der})
}

func chainPEM(chain ...[]byte) string {
	var text strings.Builder
	for _, der := range chain {
		text.Write(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}))
	}
	return text.String()
}

// Parse takes a chain and a key from two texts, which may be the same one. It keeps nothing else of them, and no error quotes them.
func Parse(chain, key []byte) (*Pair, error) {
	switch {
	case max(len(chain), len(key)) > maxPEMBytes:
		return nil, fmt.Errorf("it is larger than %d KiB", maxPEMBytes>>10)
	case !bytes.Contains(chain, []byte("-----BEGIN CERTIFICATE-----")):
		return nil, errors.New("it holds no certificate in PEM")
	case !bytes.Contains(key, []byte("PRIVATE KEY-----")):
		return nil, errors.New("it holds no private key in PEM")
	case bytes.Contains(key, []byte("BEGIN ENCRYPTED")) || bytes.Contains(key, []byte(",ENCRYPTED")):
		return nil, errors.New("its key has a passphrase")
	}
	parsed, err := tls.X509KeyPair(chain, key)
	if err != nil {
		return nil, errors.New("its first certificate and its key do not belong together, or one of them is damaged")
	}
	if _, err := x509.ParseCertificates(slices.Concat(parsed.Certificate...)); err != nil {
		return nil, errors.New("a certificate of its chain is damaged")
	}
	der, err := x509.MarshalPKCS8PrivateKey(parsed.PrivateKey)
	if err != nil {
		return nil, errors.New("its key is of a kind that cannot be served")
	}
	return &Pair{parsed.Leaf, chainPEM(parsed.Certificate...), keyPEM(der)}, nil
}

// Check says why a client would refuse the certificate for a host name at some time. It cannot know whom clients trust.
func (p *Pair) Check(host string, now time.Time) error {
	const maxNamesRunes = 200
	usages := p.leaf.ExtKeyUsage
	switch {
	case p.leaf.VerifyHostname(host) != nil:
		names := strict.Shorten(strings.Join(p.leaf.DNSNames, ", "), maxNamesRunes)
		return fmt.Errorf("it does not cover %s: its subject alternative names are %q", host, names)
	case len(usages) > 0 && !slices.Contains(usages, x509.ExtKeyUsageServerAuth) && !slices.Contains(usages, x509.ExtKeyUsageAny):
		return errors.New("it is not for servers")
	case now.Before(p.leaf.NotBefore):
		return fmt.Errorf("it is not valid until %s", timestamp(p.leaf.NotBefore))
	case !now.Before(p.leaf.NotAfter):
		return fmt.Errorf("it expired at %s", timestamp(p.leaf.NotAfter))
	}
	return nil
}

// NotBefore is when the certificate becomes valid.
func (p *Pair) NotBefore() time.Time { return p.leaf.NotBefore }

// Seal gives the pair as it is stored for a host name.
func (p *Pair) Seal(vault *auth.Vault, host, origin string) *record.KeyPair {
	const maxIssuerRunes = 100
	issuer := strings.ToValidUTF8(cmp.Or(p.leaf.Issuer.CommonName, p.leaf.Issuer.String()), "\uFFFD")
	return &record.KeyPair{
		Chain: p.chain, SealedKey: vault.Seal(record.KeyIdentity(host), p.key), Origin: origin,
		Issuer: strict.Shorten(issuer, maxIssuerRunes), Serial: p.leaf.SerialNumber.Text(16),
		NotBefore: p.leaf.NotBefore, NotAfter: p.leaf.NotAfter,
	}
}

// Leaf reads the first certificate of a stored pair.
func Leaf(pair *record.KeyPair) (*x509.Certificate, error) {
	block, _ := pem.Decode([]byte(pair.Chain))
	if block == nil {
		return nil, errors.New("a stored certificate cannot be read")
	}
	return x509.ParseCertificate(block.Bytes)
}

func timestamp(t time.Time) string { return t.UTC().Format(time.RFC3339) }
