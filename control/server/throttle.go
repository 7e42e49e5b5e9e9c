package server

import (
	"bytes"
	"io"
	"net/http"
	"time"

	"github.com/zero/zero/control/preauth"
	"github.com/zero/zero/control/throttle"
)

// cheapBodyBytes is the most that is read and decoded without a turn.
const cheapBodyBytes = 16 << 10

// admit counts a request whose token is good toward that token's limits, or refuses it before it has done anything.
func (s *Server) admit(w http.ResponseWriter, r *http.Request, who *caller) (*throttle.Turn, error) {
	now, account := time.Now(), throttle.Caller{Token: who.token.Hash}
	if who.scope != nil {
		account.Namespace = who.scope.of.Namespace
	}
	turn, err := s.Throttle.Hold(preauth.ConnectionOf(r), account, now)
	if err != nil {
		w.Header().Set("Connection", "close")
		return nil, err
	}
	preauth.Admit(r)
	return turn, turn.Count(now)
}

// readCostly reads the rest of a large body, and leaves the call with a turn in which to decode it.
func (c call) readCostly(start []byte, rest io.Reader) ([]byte, error) {
	if err := c.turn.Take(c.Context(), throttle.Transfer); err != nil {
		return nil, err
	}
	connection := http.NewResponseController(c.w)
	_ = connection.SetReadDeadline(time.Now().Add(transferIdleTimeout)) // the wait for a turn is not the sender's fault
	body := bytes.NewBuffer(start)
	if _, err := body.ReadFrom(rest); err != nil {
		return nil, err
	}
	_ = connection.SetReadDeadline(time.Time{})
	return body.Bytes(), c.turn.Take(c.Context(), throttle.Compute)
}

// endingTurn ends a call's turn once its answer is encoded, so that a slow reader holds up nobody.
type endingTurn struct {
	http.ResponseWriter
	turn *throttle.Turn
}

func (w endingTurn) WriteHeader(status int) {
	w.turn.End()
	w.ResponseWriter.WriteHeader(status)
}
