package alerts

import (
	"strconv"
	"testing"
	"time"

	"github.com/zero/zero/control/state"
	"github.com/zero/zero/schemas/api"
)

func TestTextStaysText(t *testing.T) {
	got := text(api.Alert{Type: api.AlertStarted, Problems: []api.Problem{{
		Code: api.ProblemRolloutStalled, Namespace: "default", Name: "web",
		Message: "` <!channel> @everyone <https://x.example|y> &lt; \n\r\u202e# *z* \\",
	}}})
	const want = "Zero: a problem has started.\n" +
		"`default/web: rollout_stalled: ' ‹!channel› ＠everyone ‹https://x.example|y› ＆lt;    # *z* ＼`"
	if got != want {
		t.Fatalf("got  %q\nwant %q", got, want)
	}
}

func newTx() *state.Tx {
	tx := state.NewTx(time.Unix(1e9, 0), state.RandomID)
	Set(tx, new(Receiver), nil)
	return tx
}

func TestAStartNeverOvertakesTheEndBeforeIt(t *testing.T) {
	tx, web := newTx(), api.Problem{Code: api.ProblemRunFailed, Name: "web"}
	Announce(tx, api.AlertStarted, api.Problem{Code: web.Code, Name: "other"})
	Announce(tx, api.AlertEnded, web)
	Announce(tx, api.AlertStarted, web)
	if queued := outbox.List(tx, ""); len(queued) != 1 || queued[0].Type != api.AlertEnded {
		t.Fatalf("the outbox has %v", queued)
	}
}

func TestTheOutboxKeepsItsNewestInOrder(t *testing.T) {
	tx := newTx()
	for i := range maxWaiting + 5 {
		Announce(tx, api.AlertStarted, api.Problem{Code: api.ProblemRunFailed, Name: strconv.Itoa(i)})
		queue(tx, draftKey(api.ProblemRunFailed, api.AlertStarted))
	}
	queued := outbox.List(tx, "")
	if len(queued) != maxWaiting {
		t.Fatalf("%d wait", len(queued))
	}
	for i, alert := range queued {
		if name := alert.Problems[0].Name; name != strconv.Itoa(i+5) {
			t.Fatalf("alert %d is of %s", i, name)
		}
	}
}
