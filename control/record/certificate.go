package record

import (
	"cmp"
	"time"
)

// Certificate is what one host name is served with, and how the order of the next is going. It outlives the name's last route,
// so that a workload that is applied again finds its certificate, and its failures still count.
type Certificate struct {
	Host string `json:"host"`
	// Namespace is empty while no route needs the certificate, which has been so since UnusedSince.
	Namespace   string    `json:"namespace,omitzero"`
	UnusedSince time.Time `json:"unused_since,omitzero"`
	// Secret is the one that its routes name.
	Secret string `json:"secret,omitzero"`
	// Supplied came from a secret. It stays until there is another to serve, but never passes to another namespace.
	Supplied *KeyPair `json:"supplied,omitzero"`
	// SecretFault says why the secret's current version is not served.
	SecretFault string `json:"secret_fault,omitzero"`
	// Issued has a key that control made, and that nobody but nodes is ever given.
	Issued *KeyPair `json:"issued,omitzero"`
	// Expired is set once the one that is served has.
	Expired bool `json:"expired,omitzero"`
	// RenewAt is when Issued is replaced, and CheckAt when its authority is next asked about that.
	RenewAt time.Time `json:"renew_at,omitzero"`
	CheckAt time.Time `json:"check_at,omitzero"`

	Order   *Order       `json:"order,omitzero"`
	Failure OrderFailure `json:"failure,omitzero"`
	// FailedValidations are the last few times that an authority may have counted against the name, oldest first.
	FailedValidations []time.Time `json:"failed_validations,omitempty"`
}

// Served is what nodes are sent, or nil.
func (c *Certificate) Served() *KeyPair {
	if c == nil || c.Namespace == "" {
		return nil
	}
	return cmp.Or(c.Supplied, c.Issued)
}

// Valid reports whether nodes have a certificate that has not expired.
func (c *Certificate) Valid() bool { return c.Served() != nil && !c.Expired }

// Challenge is the one that must be answered for the name, or zero.
func (c *Certificate) Challenge() (none Challenge) {
	if c == nil || c.Order == nil {
		return none
	}
	return c.Order.Challenge
}

// KeyIdentity is what the keys of a host name are sealed as. No secret has such a name.
func KeyIdentity(host string) string { return "of the host " + host }

// KeyPair is a chain in PEM, with its key encrypted.
type KeyPair struct {
	Chain     string `json:"chain"`
	SealedKey []byte `json:"sealed_key"`
	// Origin is the URL of an authority's directory, or the identity of a secret's version. It is empty for the cluster's CA.
	Origin    string    `json:"origin,omitzero"`
	Issuer    string    `json:"issuer"`
	Serial    string    `json:"serial"`
	NotBefore time.Time `json:"not_before"`
	NotAfter  time.Time `json:"not_after"`
}

// Order is one that an authority has taken. It is stored, so that the next control process finishes it.
type Order struct {
	URL string `json:"url"`
	// Account is the URL of the one that placed it.
	Account   string    `json:"account"`
	SealedKey []byte    `json:"sealed_key"`
	Challenge Challenge `json:"challenge,omitzero"`
}

// Challenge proves to an authority that the cluster has a name: by HTTP-01 if it has a token, and else by DNS-01.
type Challenge struct {
	Token  string `json:"token,omitzero"`
	Answer string `json:"answer"`
}

// OrderFailure is why the last tries in a row have failed, and when the next may come.
type OrderFailure struct {
	Count  int       `json:"count"`
	Reason string    `json:"reason"`
	Next   time.Time `json:"next"`
	// RetryAfter is the authority's own demand, which an operator cannot shorten.
	RetryAfter time.Time `json:"retry_after,omitzero"`
	// Retry means that an operator has asked not to wait for Next.
	Retry bool `json:"retry,omitzero"`
}

// ACME is the cluster's choice of an authority. An empty field has its default.
type ACME struct {
	Directory    string `json:"directory,omitzero"`
	Contact      string `json:"contact,omitzero"`
	CABundle     string `json:"ca_bundle,omitzero"`
	EABKeyID     string `json:"eab_key_id,omitzero"`
	SealedEABKey []byte `json:"sealed_eab_key,omitzero"`
	DNSListen    string `json:"dns_listen,omitzero"`
}

// Account is the cluster's at one authority.
type Account struct {
	SealedKey []byte `json:"sealed_key"`
	// URL is empty until the authority knows the key.
	URL     string `json:"url,omitzero"`
	Contact string `json:"contact,omitzero"`
	// Orders are the times of its recent ones, oldest first.
	Orders []time.Time `json:"orders,omitempty"`
	// RetryAfter is when the authority has said that it takes requests again.
	RetryAfter time.Time `json:"retry_after,omitzero"`
}
