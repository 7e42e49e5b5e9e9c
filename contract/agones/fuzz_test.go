package agones

import (
	"bytes"
	"context"
	"errors"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"testing"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/zero/zero/contract/sdk"
)

// Whatever a pod sends, the answer is one that its protocol can carry. The context has ended, so no call waits for the contract.
func FuzzRequests(f *testing.F) {
	frame := func(message encoder) []byte { return append([]byte{0, 0, 0, 0, byte(len(message))}, message...) }
	f.Add("", stableService+"SetLabel", frame(encoder{}.text(1, "a b").text(2, "\xff")))
	f.Add("", stableService+"Health", append(frame(nil), 1, 0, 0, 0, 0))
	f.Add("", stableService+"Reserve", []byte{0, 0xff, 0xff, 0xff, 0xff})
	f.Add("", betaService+"UpdateCounter", frame(encoder{}.message(1, encoder{}.text(1, "rooms").message(2, nil).number(4, -1))))
	f.Add("", betaService+"UpdateList", frame(encoder{}.message(1, encoder{}.texts(3, []string{""})).message(2, encoder{}.text(1, "x"))))
	f.Add("", alphaService+"\r\n%", []byte{})
	f.Add("PATCH", "/v1beta1/lists/players", []byte(`{"capacity": 5.0, "values": [null]}`))
	f.Add("PATCH", "/counters/\xff", []byte(`{"count": {"value": 1}, "count_diff": "9223372036854775808"}`))
	f.Add("GET", "/watch/gameserver", []byte{})
	f.Fuzz(func(t *testing.T, method, path string, body []byte) {
		ctx, cancel := context.WithCancel(t.Context())
		cancel()
		b := newBridge(ctx, func(context.Context) (net.Conn, error) { return nil, errors.New("the agent is away") })
		b.watchers.publish(b.describe(sdk.State{}))
		request, answer := httptest.NewRequestWithContext(ctx, http.MethodPost, "/", bytes.NewReader(body)), httptest.NewRecorder()
		request.Method, request.URL = method, &url.URL{Path: path}
		if method == "" {
			request.ProtoMajor = 2
			request.Header.Set("Content-Type", grpcContentType)
		}
		b.ServeHTTP(answer, request)
		trailer := answer.Result().Trailer
		switch unprintable := func(r rune) bool { return r < ' ' || r > '~' }; {
		case method == "" && (trailer.Get("Grpc-Status") == "" || strings.ContainsFunc(trailer.Get("Grpc-Message"), unprintable)):
			t.Errorf("the trailers are %q", trailer)
		case method != "" && answer.Body.Len() > 0 && !jsontext.Value(answer.Body.Bytes()).IsValid():
			t.Errorf("the answer is %q", answer.Body)
		case !b.calls.TryAcquire(maxCalls) || !b.callBytes.TryAcquire(maxCallBytes):
			t.Error("the call has kept its share of the pod's limits")
		}
	})
}
