package throttle

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/zero/zero/internal/must"
	"github.com/zero/zero/schemas/api"
)

type connection struct{ close func() }

func (c *connection) OnClose(do func()) bool {
	c.close = do
	return true
}

var (
	small = Limits{Rate: 10, Connections: 2, Turns: [kindsOfWork]int{1, 1, 1}}
	now   = time.Unix(1_800_000_000, 0)
)

// admitted makes requests at one instant, each on a new connection, and counts those that pass.
func admitted(t *Throttle, caller Caller, at time.Time, requests int) (passed int) {
	for range requests {
		conn := new(connection)
		if must.Get(t.Hold(conn, caller, at)).Count(at) == nil {
			passed++
		}
		conn.close()
	}
	return passed
}

func TestMorePrincipalsGiveANamespaceNoMoreThanItsShare(t *testing.T) {
	throttle, total := New(small), 0
	if got := admitted(throttle, Caller{"first", "games"}, now, 100); got != small.Rate {
		t.Errorf("one principal made %d requests", got)
	}
	for pod := range 1000 {
		total += admitted(throttle, Caller{fmt.Sprint(pod), "games"}, now, 5)
	}
	if total != small.Rate || admitted(throttle, Caller{"other", "shop"}, now, 100) != small.Rate {
		t.Errorf("the other principals made %d requests, or another namespace lost its own", total)
	}
	if got := admitted(throttle, Caller{"first", "games"}, now.Add(time.Second/2), 100); got != small.Rate/2 {
		t.Errorf("half a second later it made %d", got)
	}
	for pod := range 5000 {
		admitted(throttle, Caller{Token: fmt.Sprint("later", pod)}, now.Add(time.Duration(pod)*time.Minute), 1)
	}
	if len(throttle.accounts) > 100 || len(throttle.holders) > 0 {
		t.Errorf("%d accounts and %d connections are remembered", len(throttle.accounts), len(throttle.holders))
	}
}

func TestAConnectionCountsTowardItsLastCaller(t *testing.T) {
	throttle, conns := New(small), make([]connection, 6)
	for i, pod := range []string{"a", "a", "b", "c"} {
		must.Get(throttle.Hold(&conns[i], Caller{pod, "games"}, now))
	}
	for pod, owner := range map[string]string{"a": "this token may have 2", "d": "games together may have 4"} {
		_, err := throttle.Hold(&conns[4], Caller{pod, "games"}, now)
		if !api.Is(err, api.RateLimited) || !strings.Contains(err.Error(), owner) {
			t.Errorf("%s got %v", pod, err)
		}
	}
	must.Get(throttle.Hold(&conns[0], Caller{"e", "shop"}, now))
	must.Get(throttle.Hold(&conns[4], Caller{"a", "games"}, now))
	conns[2].close()
	must.Get(throttle.Hold(&conns[5], Caller{"d", "games"}, now))
}

func TestWorkWaitsOnlyForItsOwnTokensWorkOfThatKind(t *testing.T) {
	throttle := New(Limits{Rate: 10, Connections: 10, Turns: small.Turns})
	turn := func(token string) *Turn { return must.Get(throttle.Hold(new(connection), Caller{token, "games"}, now)) }
	waits := func(turn *Turn, work Work) bool {
		ctx, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
		defer cancel()
		return turn.Take(ctx, work) != nil
	}
	first := turn("a")
	must.Do(t, first.Take(t.Context(), Compute))
	must.Do(t, first.Take(t.Context(), Compute))
	must.Do(t, turn("a").Take(t.Context(), Transfer))
	must.Do(t, turn("b").Take(t.Context(), Compute))
	if !waits(turn("a"), Compute) || !waits(turn("c"), Compute) {
		t.Fatal("a token, or a namespace, got a turn too many")
	}
	must.Do(t, first.Take(t.Context(), Commit))
	must.Do(t, turn("c").Take(t.Context(), Compute))
}
