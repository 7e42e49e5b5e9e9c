package webhooks

import (
	"net/http"
	"strconv"
	"testing"
	"time"

	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"

	"github.com/zero/zero/internal/must"
)

func TestAReceiverMayReadASecretWithoutThePrefixEitherWay(t *testing.T) {
	const text = "c2lnbiB3aXRoIHRoZXNlIHR3ZW50eS1vZGQgYnl0ZXM=" // as from openssl rand -base64 32
	body, timestamp := []byte("{}"), strconv.FormatInt(time.Now().Unix(), 10)
	header := http.Header{
		"Webhook-Id": {"id"}, "Webhook-Timestamp": {timestamp},
		"Webhook-Signature": {sign(must.Get(parseKeys([]byte(text+"\n"), "hook")), "id", timestamp, body)},
	}
	for name, receiver := range map[string]*standardwebhooks.Webhook{
		"decoded": must.Get(standardwebhooks.NewWebhook(text)),
		"trimmed": must.Get(standardwebhooks.NewWebhookRaw([]byte(text))),
		"raw":     must.Get(standardwebhooks.NewWebhookRaw([]byte(text + "\n"))),
	} {
		if err := receiver.Verify(body, header); err != nil {
			t.Errorf("%s: %v", name, err)
		}
	}
	if must.Get(standardwebhooks.NewWebhookRaw([]byte("other"))).Verify(body, header) == nil {
		t.Error("another key fits")
	}
}
