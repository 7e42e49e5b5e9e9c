package lab

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/zero/zero/client"
	"github.com/zero/zero/internal/image"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/unit"
)

// ActorListens is the listens member of a pod that runs Actor.
const ActorListens = `"listens": [{"name": "http", "port": 8080}, {"name": "game", "port": 7777, "protocol": "udp"}]`

// Actor is actor:lab: Busybox with test/lab/actor as its entry point, run by a user other than root.
func Actor(t T) image.Image {
	t.Helper()
	actor := Busybox(t).With("actor:lab", image.Layer{"/actor": {From: Path(t, ".build/actor"), Mode: 0o755}})
	actor.Config.Entrypoint, actor.Config.Cmd, actor.Config.User = []string{"/actor"}, nil, "www-data"
	return actor
}

// Act sends a request to the Actor of a unit, and gives the status and body of its answer.
func (z *Zero) Act(ctx context.Context, actor api.Unit, method, path, body string) (int, []byte, error) {
	return act(ctx, z.Host.Dial, actor, method, path, body)
}

// Act is a Zero's, from inside the pod, where no firewall and no partition is in the way.
func (p *Pod) Act(ctx context.Context, method, path, body string) (int, []byte, error) {
	return act(ctx, p.Dial, p.Unit, method, path, body)
}

func act(ctx context.Context, dial dialer, actor api.Unit, method, path, body string) (int, []byte, error) {
	request, err := http.NewRequestWithContext(ctx, method, fmt.Sprintf("http://%s:8080%s", actor.Address, path), strings.NewReader(body))
	if err != nil {
		return 0, nil, err
	}
	web := http.Client{Timeout: time.Minute, Transport: &http.Transport{DialContext: dial, DisableKeepAlives: true}}
	response, err := web.Do(request)
	if err != nil {
		return 0, nil, err
	}
	defer response.Body.Close()
	answer, err := io.ReadAll(response.Body)
	return response.StatusCode, answer, err
}

// Socket has a unit's Actor call its signal.sock, and holds the answer to the contract's schemas. A refusal is an *api.Error.
func (z *Zero) Socket(ctx context.Context, actor api.Unit, method, path, body string) (unit.SignalResponse, error) {
	return socket(ctx, z.Host.Dial, actor, method, path, body)
}

// Socket is a Zero's, from inside the pod.
func (p *Pod) Socket(ctx context.Context, method, path, body string) (unit.SignalResponse, error) {
	return socket(ctx, p.Dial, p.Unit, method, path, body)
}

func socket(ctx context.Context, dial dialer, actor api.Unit, method, path, body string) (shown unit.SignalResponse, _ error) {
	status, answer, err := act(ctx, dial, actor, method, "/zaroz"+path, body)
	if err != nil {
		return shown, err
	}
	if status == http.StatusOK {
		if err := unit.Validate(unit.Version, "signal-response", answer); err != nil {
			return shown, err
		}
		return shown, json.Unmarshal(answer, &shown)
	}
	var refusal api.ErrorBody
	if unit.Validate(unit.Version, "error", answer) != nil || json.Unmarshal(answer, &refusal) != nil ||
		refusal.Error.Code.HTTPStatus() != status {
		return shown, fmt.Errorf("the socket answered %d: %s", status, answer)
	}
	return shown, refusal.Error
}

// Signal has a unit's Actor send a signal by socket, which must succeed.
func (z *Zero) Signal(actor api.Unit, signal unit.Signal, body string) unit.SignalResponse {
	z.t.Helper()
	shown, err := z.Socket(z.t.Context(), actor, http.MethodPost, "/signals/"+string(signal), body)
	z.must(err)
	return shown
}

// WaitShown follows GET /state in a unit's Actor until it meets a condition.
func (z *Zero) WaitShown(actor api.Unit, what string, met func(unit.SignalResponse) bool) (shown unit.SignalResponse) {
	z.t.Helper()
	z.Eventually(func() (err error) {
		shown, err = z.Socket(z.t.Context(), actor, http.MethodGet, fmt.Sprint("/state?after=", shown.Version), "")
		if err == nil && !met(shown) {
			err = fmt.Errorf("waiting for %s %s: %+v", actor.Key, what, shown)
		}
		return err
	})
	return shown
}

// WaitKey waits until the unit with a key meets a condition.
func (z *Zero) WaitKey(workload, key, what string, met func(api.Unit) bool) api.Unit {
	z.t.Helper()
	return z.WaitUnit(workload, "to have "+key+" "+what, func(u api.Unit) bool { return u.Key == key && met(u) })
}

// Events reads all that is kept of a workload's events.
func (z *Zero) Events(workload string) (events []unit.Event) {
	z.t.Helper()
	ctx, cancel := z.withTimeout()
	defer cancel()
	for after := ""; ; {
		page, err := client.Get(ctx, z.Client, api.ListEvents, At(workload).With("after", after))
		z.must(err)
		events = append(events, page.Events...)
		if len(page.Events) == 0 || events[len(events)-1].Sequence == page.Latest {
			return events
		}
		after = fmt.Sprint(events[len(events)-1].Sequence)
	}
}
