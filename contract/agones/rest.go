package agones

import (
	"context"
	"errors"
	"io"
	"net/http"
	"strings"
	"sync"

	"github.com/coder/websocket"
	"github.com/go-json-experiment/json"
)

const betaPrefix = "/v1beta1"

// watchLine is one line of a watch, or one message of its WebSocket.
type watchLine struct {
	Result *gameServer `json:"result"`
}

func (b *bridge) serveREST(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Content-Type", "application/json")
	if err := b.callREST(w, r); err != nil {
		refused := asRefusal(err)
		w.WriteHeader(refused.Code.httpStatus())
		_ = json.MarshalWrite(w, refused) // the caller may have gone
	}
}

// callREST returns an error only if it has written nothing.
func (b *bridge) callREST(w http.ResponseWriter, r *http.Request) error {
	held, err := b.admit()
	if err != nil {
		return err
	}
	defer held.release()
	body, err := readBody(r, held)
	if err != nil {
		return err
	}
	route := r.Method + " " + r.URL.Path
	switch {
	case strings.HasPrefix(r.URL.Path, "/alpha/"):
		return refuseAlpha(r.URL.Path)
	case route == "POST /health":
		if len(body) == 0 {
			return refuse(invalidArgument, "a ping needs a body; send {}")
		}
		b.ping()
		writeJSON(w, empty{})
		return nil
	case route == "GET /watch/gameserver" && strings.EqualFold(r.Header.Get("Upgrade"), "websocket"):
		b.watchOverWebSocket(w, r)
		return nil
	case route == "GET /watch/gameserver":
		b.watchAsLines(w, r)
		return nil
	}
	for _, m := range b.table {
		if name, matches := m.match(r.Method, r.URL.Path); matches {
			out, err := m.call(r.Context(), func(in request) error { return in.readREST(restRequest{name, r.URL.Query(), body}) })
			if err == nil {
				writeJSON(w, out)
			}
			return err
		}
	}
	return refuse(notFound, "%.100s is no route of Agones' stable or beta SDK", route)
}

// match reports whether a request is for the method, and gives the name in its path.
func (m method) match(verb, path string) (name string, matches bool) {
	if m.beta {
		path = strings.TrimPrefix(path, betaPrefix)
	}
	before, after, hasName := strings.Cut(m.route, "{name}")
	name, begins := strings.CutPrefix(verb+" "+path, before)
	name, ends := strings.CutSuffix(name, after)
	return name, begins && ends && hasName == (name != "")
}

func readBody(r *http.Request, held *share) ([]byte, error) {
	length := r.ContentLength
	if length < 0 {
		length = maxMessageBytes
	}
	if err := held.grow(length); err != nil {
		return nil, err
	}
	body, err := io.ReadAll(io.LimitReader(r.Body, maxMessageBytes+1))
	switch {
	case err != nil:
		return nil, errCutShort()
	case len(body) > maxMessageBytes:
		return nil, errTooLarge()
	}
	return body, nil
}

func writeJSON(w io.Writer, out reply) {
	_ = json.MarshalWrite(w, out, json.Deterministic(true)) // the caller may have gone
}

// watchAsLines goes on until the caller or the pod has gone, and so has no error to tell anyone.
func (b *bridge) watchAsLines(w http.ResponseWriter, r *http.Request) {
	_ = b.watch(r.Context(), func(g *gameServer) error {
		line, err := json.Marshal(watchLine{g}, json.Deterministic(true))
		if err != nil {
			return err
		}
		_, err = w.Write(append(line, '\n'))
		return errors.Join(err, http.NewResponseController(w).Flush())
	})
}

func (b *bridge) watchOverWebSocket(w http.ResponseWriter, r *http.Request) {
	// Game engines send origins of their own making, and Agones takes any.
	conn, err := websocket.Accept(w, r, &websocket.AcceptOptions{InsecureSkipVerify: true})
	if err != nil {
		return // Accept has answered
	}
	defer func() { _ = conn.CloseNow() }()
	ctx, cancel := context.WithCancel(r.Context())
	var reading sync.WaitGroup
	defer reading.Wait()
	defer cancel()
	// Reading answers the client's pings and notices its end. Agones ignores what it sends.
	reading.Go(func() {
		defer cancel()
		for {
			if _, _, err := conn.Read(ctx); err != nil {
				return
			}
		}
	})
	_ = b.watch(ctx, func(g *gameServer) error {
		message, err := json.Marshal(watchLine{g}, json.Deterministic(true))
		if err != nil {
			return err
		}
		return conn.Write(ctx, websocket.MessageText, message)
	})
}
