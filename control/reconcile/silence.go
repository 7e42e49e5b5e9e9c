package reconcile

import (
	"time"

	"github.com/zero/zero/control/state"
)

// Patience is how long a node may be silent.
type Patience struct {
	// Lost is the time until its units show as lost and leave the balancers.
	Lost time.Duration
	// Abandoned is the time until new units replace its stateless ones.
	Abandoned time.Duration
}

// DefaultPatience is that of every cluster but those of tests.
var DefaultPatience = Patience{Lost: 10 * time.Second, Abandoned: time.Minute}

// Disconnect notes that a node has no session, when it was last heard, and whether it was the agent that closed the session.
func Disconnect(s *state.State, n *state.Node, heard time.Time, hungUp bool) {
	if n.Connected {
		n.Connected, n.SilentSince, n.HungUp = false, heard, hungUp
		s.TouchNode(n)
	}
}

// Silence marks the nodes that have been silent for too long. It returns when the next one will have been, or zero.
func Silence(s *state.State, now time.Time, patience Patience) (wake time.Time) {
	var away []*state.Node
	counted, missing := 0, 0 // those that were given up on earlier have not gone silent together with these
	for _, n := range s.Nodes {
		if !n.Connected {
			away = append(away, n)
		}
		if n.Host != nil && !n.Unbalanced {
			counted++
			if !n.Connected {
				missing++
			}
		}
	}
	if suspect := 2*missing > counted; suspect != s.SuspectsItself {
		s.SuspectsItself, s.TrustedSince = suspect, now
	}
	p := pass{Moment: state.Moment{Now: now}}
	for _, n := range away {
		if !n.Lost && p.reached(n.SilentSince.Add(patience.Lost)) {
			n.Lost = true
			tellLost(s, n, now)
			s.TouchNode(n)
		}
		if s.SuspectsItself {
			continue
		}
		since := n.SilentSince
		if s.TrustedSince.After(since) {
			since = s.TrustedSince
		}
		if !n.Unbalanced && p.reached(since.Add(patience.Lost)) {
			n.Unbalanced = true
			s.SaveNode(n)
		}
		if !n.Abandoned && p.reached(since.Add(max(patience.Abandoned, patience.Lost))) {
			n.Abandoned = true
			s.TouchNode(n)
		}
	}
	return p.wake
}
