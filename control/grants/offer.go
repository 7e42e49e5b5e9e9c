package grants

import (
	"crypto/ed25519"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/base32"
	"encoding/base64"
	"errors"
	"math/big"
	"net"
	"net/netip"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/zero/zero/control/auth"
	"github.com/zero/zero/control/record"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/link"
	"github.com/zero/zero/schemas/spec"
)

const (
	offerPrefix = "zero-grant-1."
	maxGateways = 8
)

// offer is what both clusters know of a grant.
type offer struct {
	ID        string         `json:"id"`
	Owner     api.GrantParty `json:"owner"`
	Caller    api.GrantParty `json:"caller"`
	Port      uint16         `json:"port"`
	Gateways  []string       `json:"gateways"`
	ExpiresAt time.Time      `json:"expires_at,omitzero"`
}

func encodeOffer(g *record.Grant) string {
	data, _ := json.Marshal(offer{g.End.ID, g.Owner, g.Caller, g.Port, g.Gateways, g.End.ExpiresAt}) // it was checked when it was stored
	return offerPrefix + base64.RawURLEncoding.EncodeToString(data)
}

func parseOffer(text string) (o offer, _ error) {
	encoded, ok := strings.CutPrefix(strings.TrimSpace(text), offerPrefix)
	data, err := base64.RawURLEncoding.DecodeString(encoded)
	if !ok || err != nil || json.Unmarshal(data, &o) != nil || o.Port == 0 ||
		errors.Join(spec.CheckName(o.ID), checkParty(o.Owner), checkParty(o.Caller), checkGateways(o.Gateways)) != nil {
		return o, api.Errorf(api.Invalid,
			"the offer is cut short or is not one; copy the whole word that `zero grant create` printed, from %s on", offerPrefix)
	}
	return o, nil
}

func checkParty(party api.GrantParty) error {
	if keyOf(party.Cluster) == nil {
		return errors.New("the cluster must be the word that `zero grant identity` prints in that cluster")
	}
	if err := spec.CheckName(party.Namespace); err != nil {
		return errors.New("the namespace: " + err.Error())
	}
	if err := spec.CheckName(party.Workload); err != nil {
		return errors.New("the workload: " + err.Error())
	}
	return nil
}

var hostName = regexp.MustCompile(`^[A-Za-z0-9.-]+$`)

func checkGateways(gateways []string) error {
	if len(gateways) == 0 || len(gateways) > maxGateways {
		return errors.New("give one to eight")
	}
	for _, gateway := range gateways {
		host, port, _ := net.SplitHostPort(gateway)
		number, err := strconv.ParseUint(port, 10, 16)
		address, notAddress := netip.ParseAddr(host)
		if err != nil || number == 0 || notAddress != nil && (len(host) > 253 || !hostName.MatchString(host)) ||
			notAddress == nil && !address.IsGlobalUnicast() && !address.IsLoopback() {
			return errors.New("each must be a HOST:PORT that another machine can dial, such as 203.0.113.7:7445")
		}
	}
	return nil
}

var identityEncoding = base32.NewEncoding("abcdefghijklmnopqrstuvwxyz234567").WithPadding(base32.NoPadding)

func clusterKey(vault *auth.Vault) ed25519.PrivateKey {
	return ed25519.NewKeyFromSeed(vault.Derive("cluster identity"))
}

// Identity is the public half of the cluster's key, as one word.
func Identity(vault *auth.Vault) string {
	return identityEncoding.EncodeToString(clusterKey(vault).Public().(ed25519.PublicKey))
}

// keyOf is nil for what is not an identity.
func keyOf(identity string) ed25519.PublicKey {
	key, err := identityEncoding.DecodeString(identity)
	if err != nil || len(key) != ed25519.PublicKeySize || identityEncoding.EncodeToString(key) != identity {
		return nil
	}
	return key
}

// Seed is the key of the end that talks to a peer. Only the nodes that carry the grant are given it.
func Seed(vault *auth.Vault, end link.GrantEnd) []byte {
	return vault.Derive("grant to " + identityEncoding.EncodeToString(end.PeerKey) + " " + end.PeerName)
}

// end makes this cluster's. The names that the two sign bind the grant, the side and the workload.
func (o offer) end(vault *auth.Vault, accepted bool) (end link.GrantEnd, err error) {
	own, peer := "serves "+o.ID, "calls "+o.ID+" as "+o.Caller.Namespace+"/"+o.Caller.Workload
	end = link.GrantEnd{ID: o.ID, ExpiresAt: o.ExpiresAt, PeerKey: keyOf(o.Caller.Cluster), PeerName: peer}
	if accepted {
		own, end.PeerName, end.PeerKey = peer, own, keyOf(o.Owner.Cluster)
	}
	// The grant's own expiry counts, not a certificate's.
	template := &x509.Certificate{SerialNumber: big.NewInt(1), Subject: pkix.Name{CommonName: own}, NotBefore: time.Unix(0, 0),
		NotAfter: time.Unix(0, 0).AddDate(1000, 0, 0)}
	issuer := &x509.Certificate{Subject: pkix.Name{CommonName: Identity(vault)}}
	end.Certificate, err = x509.CreateCertificate(nil, template, issuer, ed25519.NewKeyFromSeed(Seed(vault, end)).Public(),
		clusterKey(vault))
	return end, err
}
