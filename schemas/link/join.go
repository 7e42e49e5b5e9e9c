package link

import (
	"bytes"
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"strings"

	"github.com/go-json-experiment/json"
)

// Join asks control for a node's certificate. A renewal has the CSR alone, for the same key.
type Join struct {
	// Secret comes from the join token.
	Secret string `json:"secret"`
	Name   string `json:"name"`
	// CSR is a certificate request, as PEM text.
	CSR string `json:"csr"`
	// Version is the agent's release, which goes in the query.
	Version string `json:"-"`
	// Labels are the node's first. They count only when the node is new.
	Labels map[string]string `json:"labels,omitempty"`
}

// Joined holds the node's certificate and control's CA, as PEM text.
type Joined struct {
	Certificate string `json:"certificate"`
	CA          string `json:"ca"`
}

// Token is all that a machine needs to join, or a person to log in.
type Token struct {
	URL string `json:"url"`
	// URLs are those of all of control's processes, if it has several.
	URLs []string `json:"urls,omitempty"`
	// CAHash is the SHA-256 of the CA's certificate, which control sends in its TLS chain.
	CAHash []byte `json:"ca"`
	Secret string `json:"secret"`
}

// Pins reports whether a certificate is that of the token's CA.
func (t Token) Pins(certificate []byte) bool {
	hash := sha256.Sum256(certificate)
	return bytes.Equal(hash[:], t.CAHash)
}

// Key is the text of the file that holds the secrets' key.
type Key struct {
	PEM string `json:"pem"`
}

const (
	joinPrefix  = "zero-join-1."
	loginPrefix = "zero-login-1."
)

// Encode gives a join token as one word.
func (t Token) Encode() (string, error) { return t.encode(joinPrefix) }

// EncodeLogin gives an API token as the one word that zero login takes.
func (t Token) EncodeLogin() (string, error) { return t.encode(loginPrefix) }

func (t Token) encode(prefix string) (string, error) {
	data, err := json.Marshal(t)
	return prefix + base64.RawURLEncoding.EncodeToString(data), err
}

// ParseToken is the inverse of Encode.
func ParseToken(text string) (Token, error) { return parseToken(text, joinPrefix, "join token") }

// ParseLogin is the inverse of EncodeLogin.
func ParseLogin(text string) (Token, error) { return parseToken(text, loginPrefix, "login") }

func parseToken(text, prefix, kind string) (Token, error) {
	var token Token
	encoded, ok := strings.CutPrefix(strings.TrimSpace(text), prefix)
	data, err := base64.RawURLEncoding.DecodeString(encoded)
	if !ok || err != nil || json.Unmarshal(data, &token) != nil {
		return Token{}, fmt.Errorf("the %[1]s is cut short or is not a %[1]s: copy the whole word, from %s on", kind, prefix)
	}
	return token, nil
}
