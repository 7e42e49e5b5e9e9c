package auth

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"net"
	"strconv"
	"sync"
	"time"
)

// ServerTLS serves the host names and addresses. The chain includes the CA, for joining nodes to pin.
// A client's certificate must be the CA's, but may have expired: Peer says so, and renewal takes it.
func (a *Authority) ServerTLS(hosts ...string) *tls.Config {
	nodes := x509.NewCertPool()
	nodes.AddCert(a.pair.Leaf)
	var mutex sync.Mutex
	var current *tls.Certificate
	var issued time.Time
	return &tls.Config{
		MinVersion: tls.VersionTLS13, ClientAuth: tls.RequestClientCert, ClientCAs: nodes,
		GetCertificate: func(*tls.ClientHelloInfo) (_ *tls.Certificate, err error) {
			mutex.Lock()
			defer mutex.Unlock()
			// By the wall clock, as clients judge it.
			if now := time.Now().Round(0); current == nil || now.Sub(issued).Abs() > a.Lifetime/3 {
				current, err = a.signServer(hosts)
				issued = now
			}
			return current, err
		},
		VerifyConnection: func(connection tls.ConnectionState) error {
			if len(connection.PeerCertificates) == 0 {
				return nil
			}
			leaf := connection.PeerCertificates[0]
			_, err := leaf.Verify(x509.VerifyOptions{Roots: nodes, CurrentTime: leaf.NotAfter,
				KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth}})
			return err
		},
	}
}

// signServer makes a certificate under a new key. It suits a client whose clock is behind.
func (a *Authority) signServer(hosts []string) (*tls.Certificate, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	template := &x509.Certificate{Subject: pkix.Name{CommonName: "Zero control", SerialNumber: strconv.FormatInt(a.Epoch, 10)},
		NotBefore: validFrom}
	for _, host := range hosts {
		if ip := net.ParseIP(host); ip != nil {
			template.IPAddresses = append(template.IPAddresses, ip)
		} else if host != "" {
			template.DNSNames = append(template.DNSNames, host)
		}
	}
	certificate, err := a.sign(template, x509.ExtKeyUsageServerAuth, key.Public())
	if err != nil {
		return nil, err
	}
	return &tls.Certificate{Certificate: [][]byte{certificate, a.pair.Leaf.Raw}, PrivateKey: key}, nil
}

// Node is who a client's certificate says that it is.
type Node struct {
	Name, KeyHash string
	Expired       bool
}

// Peer is the node whose certificate a connection of ServerTLS has verified.
func Peer(connection *tls.ConnectionState) (_ Node, ok bool) {
	if connection == nil || len(connection.PeerCertificates) == 0 {
		return Node{}, false
	}
	leaf := connection.PeerCertificates[0]
	return Node{leaf.Subject.CommonName, Hash(leaf.RawSubjectPublicKeyInfo), time.Now().After(leaf.NotAfter)}, true
}
