package auth

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"time"
)

// DefaultLifetime is how long a node's certificate, or control's own, lasts.
const DefaultLifetime = 90 * 24 * time.Hour

// The CA's own certificate does not run out.
var (
	validFrom  = time.Unix(0, 0)
	validUntil = time.Date(9999, 12, 31, 23, 59, 59, 0, time.UTC)
)

// Authority is the cluster's certificate authority.
type Authority struct {
	// Epoch goes into control's own certificate, so that a client can tell a newer process from an older.
	Epoch int64
	// Lifetime is that of the certificates that it signs.
	Lifetime time.Duration
	pair     tls.Certificate
}

// authorityIdentity is what the CA's key is sealed as. No secret has such a name.
const authorityIdentity = "certificate authority"

// NewAuthority makes a CA's certificate and key, sealed for the store.
func NewAuthority(vault *Vault) ([]byte, error) {
	data, err := newAuthority()
	return vault.Seal(authorityIdentity, data), err
}

// OpenAuthority reads what NewAuthority made.
func OpenAuthority(vault *Vault, sealed []byte) (*Authority, error) {
	data, err := vault.Open(authorityIdentity, sealed)
	if err != nil {
		return nil, ErrWrongKey
	}
	pair, err := tls.X509KeyPair(data, data)
	return &Authority{Lifetime: DefaultLifetime, pair: pair}, err
}

// ErrWrongKey means that a vault is not the one that a store's contents were sealed with.
var ErrWrongKey = errors.New("the store cannot be decrypted with this key")

func newAuthority() ([]byte, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: "Zero CA"}, NotBefore: validFrom, NotAfter: validUntil,
		KeyUsage: x509.KeyUsageCertSign, IsCA: true, BasicConstraintsValid: true, MaxPathLenZero: true,
	}
	certificate, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	if err != nil {
		return nil, err
	}
	private, err := x509.MarshalPKCS8PrivateKey(key)
	return append([]byte(certificatePEM(certificate)), pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: private})...), err
}

func certificatePEM(der []byte) string {
	return string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}))
}

// PEM is the CA's certificate.
func (a *Authority) PEM() string { return certificatePEM(a.pair.Leaf.Raw) }

// Fingerprint is the SHA-256 of the CA's certificate.
func (a *Authority) Fingerprint() []byte {
	sum := sha256.Sum256(a.pair.Leaf.Raw)
	return sum[:]
}

func (a *Authority) sign(template *x509.Certificate, usage x509.ExtKeyUsage, key crypto.PublicKey) ([]byte, error) {
	template.NotAfter = time.Now().Add(a.Lifetime + time.Second) // it is cut to whole seconds
	template.KeyUsage, template.ExtKeyUsage = x509.KeyUsageDigitalSignature, []x509.ExtKeyUsage{usage}
	return x509.CreateCertificate(rand.Reader, template, a.pair.Leaf, key, a.pair.PrivateKey)
}

// SignNode answers a certificate request with a certificate that has the node's name and the request's key, and nothing else of it.
func (a *Authority) SignNode(name, requestPEM string) (certificate, keyHash string, err error) {
	block, _ := pem.Decode([]byte(requestPEM))
	if block == nil {
		return "", "", errors.New("it is not PEM text")
	}
	request, err := x509.ParseCertificateRequest(block.Bytes)
	if err != nil {
		return "", "", err
	}
	if err := request.CheckSignature(); err != nil {
		return "", "", err
	}
	der, err := a.sign(&x509.Certificate{Subject: pkix.Name{CommonName: name}, NotBefore: time.Now()}, x509.ExtKeyUsageClientAuth,
		request.PublicKey)
	if err != nil {
		return "", "", err
	}
	signed, err := x509.ParseCertificate(der)
	if err != nil {
		return "", "", err
	}
	return certificatePEM(der), Hash(signed.RawSubjectPublicKeyInfo), nil
}
