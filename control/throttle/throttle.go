// Package throttle keeps one token from starving the others of the API. It refuses requests past a token's rate and
// connections, and has its costly work take turns.
package throttle

import (
	"maps"
	"slices"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/zero/zero/control/preauth"
	"github.com/zero/zero/schemas/api"
)

// Limits are those of one token.
type Limits struct {
	// Rate is in requests a second, and is the burst too.
	Rate        int
	Connections int
	// Turns is how many requests may do each kind of work at a time.
	Turns [kindsOfWork]int
}

// Default lies well above what one busy program needs.
var Default = Limits{Rate: 20_000, Connections: 10_000, Turns: [kindsOfWork]int{Compute: 4, Transfer: 32, Commit: 128}}

// namespaceShare is how many tokens' limits the principals of a namespace get together.
const namespaceShare = 2

// Caller says whose limits a request counts toward.
type Caller struct {
	// Token is unique to the token. Namespace is set for a principal.
	Token, Namespace string
}

type accountKey struct{ token, namespace string }

// account is what a token, or a namespace's principals together, have and use.
type account struct {
	// owner names it in a refusal.
	owner                       string
	requests                    *rate.Limiter
	connections, maxConnections int
	turns                       [kindsOfWork]chan struct{}
}

// holder is the last caller to have used a connection.
type holder struct {
	Caller
	accounts []*account
}

// Throttle is safe for concurrent use.
type Throttle struct {
	limits Limits

	mutex    sync.Mutex
	accounts map[accountKey]*account
	holders  map[preauth.Connection]holder
	// sweepAt is the number of accounts at which the idle ones are next forgotten.
	sweepAt int
}

// New makes one.
func New(limits Limits) *Throttle {
	return &Throttle{limits: limits, accounts: map[accountKey]*account{}, holders: map[preauth.Connection]holder{}}
}

// Hold counts a connection toward a caller until it closes or another uses it. The caller must close one that is refused.
func (t *Throttle) Hold(conn preauth.Connection, caller Caller, now time.Time) (*Turn, error) {
	t.mutex.Lock()
	defer t.mutex.Unlock()
	if held := t.holders[conn]; held.Caller == caller {
		return &Turn{accounts: held.accounts}, nil
	}
	t.release(conn)
	t.sweep(now)
	accounts := []*account{t.account(accountKey{token: caller.Token}, "this token", 1)}
	if caller.Namespace != "" {
		owner := "the principals of the namespace " + caller.Namespace + " together"
		accounts = append(accounts, t.account(accountKey{namespace: caller.Namespace}, owner, namespaceShare))
	}
	for _, a := range accounts {
		if a.connections >= a.maxConnections {
			return nil, api.Errorf(api.RateLimited, "%s may have %d connections open; close some, and try again", a.owner, a.maxConnections)
		}
	}
	open := conn.OnClose(func() {
		t.mutex.Lock()
		defer t.mutex.Unlock()
		t.release(conn)
	})
	if open {
		t.holders[conn] = holder{caller, accounts}
		for _, a := range accounts {
			a.connections++
		}
	}
	return &Turn{accounts: accounts}, nil
}

func (t *Throttle) release(conn preauth.Connection) {
	for _, a := range t.holders[conn].accounts {
		a.connections--
	}
	delete(t.holders, conn)
}

func (t *Throttle) account(key accountKey, owner string, share int) *account {
	a := t.accounts[key]
	if a == nil {
		perSecond := share * t.limits.Rate
		a = &account{owner: owner, requests: rate.NewLimiter(rate.Limit(perSecond), perSecond),
			maxConnections: share * t.limits.Connections}
		for work, turns := range t.limits.Turns {
			a.turns[work] = make(chan struct{}, share*turns)
		}
		t.accounts[key] = a
	}
	return a
}

// sweep forgets the accounts that are as good as new, since each pod that ever calls has one.
func (t *Throttle) sweep(now time.Time) {
	if len(t.accounts) < t.sweepAt {
		return
	}
	maps.DeleteFunc(t.accounts, func(_ accountKey, a *account) bool {
		working := slices.ContainsFunc(a.turns[:], func(taken chan struct{}) bool { return len(taken) > 0 })
		return a.connections == 0 && !working && a.requests.TokensAt(now) >= float64(a.requests.Burst())
	})
	t.sweepAt = 2*len(t.accounts) + 64
}
