package ingress

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptrace"
	"net/textproto"
	"strings"
	"testing"

	"github.com/zero/zero/internal/must"
)

// rawPod has a function write the answer.
func rawPod(t *testing.T, answer func(net.Conn, *http.Request)) *Unit {
	return pod(t, func(w http.ResponseWriter, r *http.Request) {
		if conn, _, err := http.NewResponseController(w).Hijack(); err == nil {
			defer conn.Close()
			answer(conn, r)
		}
	})
}

func TestTheFieldsOfOneConnectionPassNeitherWay(t *testing.T) {
	r := newRig(t)
	r.route("a", Route{}, rawPod(t, func(conn net.Conn, in *http.Request) {
		fmt.Fprint(conn, "HTTP/1.1 200 OK\r\nConnection: x-own\r\nX-Own: 1\r\nKeep-Alive: timeout=5\r\nProxy-Authenticate: Basic\r\n",
			"Date: now\r\nSet-Cookie: a\r\nSet-Cookie: b\r\n\r\n", in.RequestURI, " ", in.Header)
	}))
	conn := r.dial()
	fmt.Fprint(conn, "GET /a%2Fb?c;d=%zz HTTP/1.1\r\nHost: a.lab.test\r\n",
		"Connection: keep-alive, x-own, X-Real-IP\r\nConnection: Upgrade\r\n",
		"X-Own: 1\r\nKeep-Alive: 5\r\nProxy-Authorization: a\r\nProxy-Connection: b\r\nUpgrade: h2c\r\nTE: gzip, trailers\r\n",
		"Accept: a\r\nAccept: b\r\n\r\n")
	response := must.Get(http.ReadResponse(bufio.NewReader(conn), nil))
	response.Header.Del("Content-Length") // it has one if it came all at once
	starts(t, fmt.Sprint(response.Header), "map[Date:[now] Set-Cookie:[a b]]")
	starts(t, outcome(response, nil), "200 /a%2Fb?c;d=%zz map[Accept:[a b] Te:[trailers] X-Forwarded-For:[127.0.0.1] "+
		"X-Forwarded-Host:[a.lab.test] X-Forwarded-Proto:[http] X-Real-Ip:[127.0.0.1]]")
}

func TestHintsAndTrailersReachTheClient(t *testing.T) {
	r := newRig(t)
	for _, route := range []Route{{}, {TLS: true}, {H2C: true}, {TLS: true, H2C: true}} {
		r.route("a", route, pod(t, func(w http.ResponseWriter, in *http.Request) {
			w.Header().Set("Link", "</style.css>")
			w.WriteHeader(http.StatusEarlyHints)
			clear(w.Header())
			if in.URL.Path == "/announced" {
				w.Header().Set("Trailer", "Sum")
			}
			w.Header().Set(http.TrailerPrefix+"Sum", "7")
			fmt.Fprint(w, "agent ", in.Header["User-Agent"])
			_ = http.NewResponseController(w).Flush()
		}))
		for path, agent := range map[string]string{"/announced": "mine", "/unannounced": ""} {
			var hints []string
			ctx := httptrace.WithClientTrace(t.Context(), &httptrace.ClientTrace{Got1xxResponse: func(_ int, h textproto.MIMEHeader) error {
				hints = append(hints, h.Get("Link"))
				return nil
			}})
			url := map[bool]string{false: "http", true: "https"}[route.TLS] + "://a.lab.test" + path
			request := must.Get(http.NewRequestWithContext(ctx, http.MethodGet, url, nil))
			request.Header.Set("User-Agent", agent)
			response := must.Get(r.client().Do(request))
			got := fmt.Sprint(hints, response.Header["Link"], len(response.Trailer) > 0, " ", outcome(response, nil))
			starts(t, fmt.Sprint(got, " ", response.Trailer, route),
				fmt.Sprintf("[</style.css>] [] %t 200 agent [%s] map[Sum:[7]]", path == "/announced", agent))
		}
	}
}

func TestEachPartOfAChunkedAnswerComesAtOnceAndACutIsNoEnd(t *testing.T) {
	r, parts := newRig(t), make(chan string, 1)
	r.route("a", Route{}, rawPod(t, func(conn net.Conn, _ *http.Request) {
		for part := <-parts; part != ""; part = <-parts {
			fmt.Fprint(conn, part)
		}
	}))
	const header, chunk = "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n", "4\r\none\n\r\n"
	for _, early := range []string{"", chunk} {
		parts <- header + early
		response := must.Get(r.client().Get("http://a.lab.test/"))
		lines := bufio.NewReader(response.Body)
		if early != "" {
			starts(t, must.Get(lines.ReadString('\n')), "one")
		}
		parts <- chunk
		starts(t, must.Get(lines.ReadString('\n')), "one")
		parts <- ""
		starts(t, outcome(response, nil), "unexpected EOF")
	}
}

func TestATunnelHasTheProtocolAskedForAndEndsEachWayAlone(t *testing.T) {
	r := newRig(t)
	r.route("a", Route{}, rawPod(t, func(conn net.Conn, _ *http.Request) {
		fmt.Fprint(conn, "HTTP/1.1 101 Switching Protocols\r\nConnection: upgrade\r\nUpgrade: SHOUT\r\n\r\nready ")
		heard, _ := io.ReadAll(conn)
		fmt.Fprint(conn, strings.ToUpper(string(heard)))
	}))
	const request = "GET / HTTP/1.1\r\nHost: a.lab.test\r\nConnection: Upgrade\r\nUpgrade: %s\r\n\r\n"
	starts(t, r.raw(fmt.Sprintf(request, "whisper")), "502")

	conn, _ := r.dial().(*net.TCPConn)
	fmt.Fprintf(conn, request, "shout")
	reader := bufio.NewReader(conn)
	starts(t, outcome(http.ReadResponse(reader, nil)), "101")
	fmt.Fprint(conn, "hello")
	must.Do(t, conn.CloseWrite())
	starts(t, string(must.Get(io.ReadAll(reader))), "ready HELLO")
}
