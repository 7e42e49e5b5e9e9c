package e2b

import (
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"crypto/subtle"
	"encoding/base64"
	"encoding/hex"
	"errors"
	"net/http"
	"strconv"
	"strings"
	"time"
)

const (
	apiKeyHeader       = "X-API-Key"
	accessTokenHeader  = "X-Access-Token"
	trafficTokenHeader = "E2b-Traffic-Access-Token"

	// minKeyDigits keeps whoever has a sandbox's token from finding the key by trial.
	minKeyDigits = 32
	hexDigits    = "0123456789abcdef"
)

// CheckAPIKey says why a text cannot be the API key. The SDKs send no key of another form.
func CheckAPIKey(key string) error {
	digits, prefixed := strings.CutPrefix(key, "e2b_")
	if !prefixed || len(digits) < minKeyDigits || strings.Trim(digits, hexDigits) != "" {
		return errors.New("an API key is e2b_ and at least 32 random hex digits in lower case, as from: echo e2b_$(openssl rand -hex 20)")
	}
	return nil
}

func same(given, secret string) bool {
	return subtle.ConstantTimeCompare([]byte(given), []byte(secret)) == 1
}

// An id is a hash of its template's name, a letter that says who may reach its ports, and a random part.
// Labels would not do for the first two: finding them takes a call, and a pod may set its own.
const (
	prefixLength = 6
	randomLength = 24
	openPorts    = 'o'
	privatePorts = 'p'
)

func idPrefix(template string) string {
	sum := sha256.Sum256([]byte(template))
	return hex.EncodeToString(sum[:])[:prefixLength]
}

func newID(template string, private bool) string {
	ports := openPorts
	if private {
		ports = privatePorts
	}
	return idPrefix(template) + string(ports) + strings.ToLower(rand.Text()[:randomLength])
}

func isID(text string) bool {
	return len(text) == prefixLength+1+randomLength && (text[prefixLength] == openPorts || text[prefixLength] == privatePorts) &&
		strings.Trim(text, "0123456789abcdefghijklmnopqrstuvwxyz") == ""
}

func (s sandbox) isPrivate() bool { return s.id[prefixLength] == privatePorts }

// accessToken opens the sandbox's commands and files, and trafficToken its ports.
func (s sandbox) accessToken() string  { return s.token("access") }
func (s sandbox) trafficToken() string { return s.token("traffic") }

func (s sandbox) token(purpose string) string {
	mac := hmac.New(sha256.New, []byte(s.bridge.APIKey))
	mac.Write([]byte("1 " + purpose + " " + s.bridge.Namespace + " " + s.id))
	return hex.EncodeToString(mac.Sum(nil))
}

// hasSigned reports whether a request is for a URL that an SDK has made with the sandbox's access token.
func (s sandbox) hasSigned(r *http.Request, now time.Time) bool {
	query, operation := r.URL.Query(), "read"
	if r.Method != http.MethodGet {
		operation = "write"
	}
	// Colons part the signed fields, so one in the user's name would let a signature stand for another path or operation.
	if r.URL.Path != "/files" || strings.Contains(query.Get("username"), ":") {
		return false
	}
	signed := []string{query.Get("path"), operation, query.Get("username"), s.accessToken()}
	if expiration := query.Get("signature_expiration"); expiration != "" {
		seconds, err := strconv.ParseInt(expiration, 10, 64)
		if err != nil || seconds < now.Unix() {
			return false
		}
		signed = append(signed, expiration)
	}
	sum := sha256.Sum256([]byte(strings.Join(signed, ":")))
	return same(query.Get("signature"), "v1_"+base64.RawStdEncoding.EncodeToString(sum[:]))
}
