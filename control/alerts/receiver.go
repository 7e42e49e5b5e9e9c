// Package alerts tells a receiver of problems that start and end. It gathers them into drafts, queues each draft as an alert in
// a stored outbox, and posts the outbox in order.
package alerts

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"net/url"

	"github.com/go-json-experiment/json"

	"github.com/zero/zero/control/auth"
	"github.com/zero/zero/control/db"
	"github.com/zero/zero/control/state"
	"github.com/zero/zero/control/webhooks"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/spec"
)

// sealedAs is the identity under which the vault encrypts the receiver. No secret has it, since theirs have slashes.
const sealedAs = "of alerts"

// receivers has one row, under the empty key, while a URL is set.
var receivers = state.Define[Receiver]("alert_receiver")

// Receiver is where alerts go.
type Receiver struct {
	// Origin is the URL's scheme and host, which is all of it that is shown.
	Origin string `json:"origin"`
	// Sealed is an encrypted target.
	Sealed []byte `json:"sealed"`
}

type target struct {
	URL string `json:"url"`
	Key []byte `json:"key"`
}

var errNoReceiver = api.Errorf(api.NotFound, "alerts go nowhere; set a URL with `zero alerts set`")

// NewReceiver checks a URL, and makes the secret that signs what is posted to it. No error quotes the URL.
func NewReceiver(text string, targets webhooks.Targets, vault *auth.Vault) (_ *Receiver, secret string, _ error) {
	parsed, ok := spec.ParseWebURL(text)
	if !ok {
		return nil, "", api.InvalidField("url", "url", "must be an http or https URL, such as https://example.com/alerts")
	}
	if err := targets.CheckURL(text); err != nil {
		return nil, "", api.InvalidField("url", "url", err.Error())
	}
	key := make([]byte, sha256.Size)
	_, _ = rand.Read(key) // it never fails
	plain, err := json.Marshal(target{text, key})
	if err != nil {
		return nil, "", err
	}
	origin := url.URL{Scheme: parsed.Scheme, Host: parsed.Host}
	return &Receiver{origin.String(), vault.Seal(sealedAs, plain)}, webhooks.SecretPrefix + base64.StdEncoding.EncodeToString(key), nil
}

func (r *Receiver) open(vault *auth.Vault) (opened target, _ error) {
	plain, err := vault.Open(sealedAs, r.Sealed)
	if err == nil {
		err = json.Unmarshal(plain, &opened)
	}
	return opened, err
}

// Set replaces the receiver, and the new one gets the alerts that wait. A first receiver is told of the problems that have started.
func Set(tx *state.Tx, receiver *Receiver, started []api.Problem) {
	failures.Delete(tx, "")
	if receivers.Put(tx, "", receiver) == nil {
		for _, problem := range started {
			Announce(tx, api.AlertStarted, problem)
		}
	}
}

// Remove forgets the receiver, with all that it has yet to be told.
func Remove(tx *state.Tx) error {
	if receivers.Delete(tx, "") == nil {
		return errNoReceiver
	}
	failures.Delete(tx, "")
	drafts.Clear(tx)
	outbox.Clear(tx)
	return nil
}

// Status says where alerts go, and how their delivery is going.
func Status(v state.View) (shown api.Alerts) {
	if receiver := receivers.Get(v, ""); receiver != nil {
		shown = api.Alerts{Receiver: receiver.Origin, Waiting: outbox.Len(v), Reason: failures.Get(v, "")}
	}
	return shown
}

// StatusChanged reports whether Status may differ after some changes.
func StatusChanged(changes db.Changes) bool {
	return hasNewWork(changes) || len(failures.Writes(changes)) > 0
}

func hasNewWork(changes db.Changes) bool {
	return len(receivers.Writes(changes))+len(outbox.Writes(changes)) > 0
}
