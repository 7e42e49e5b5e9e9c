package e2b

import (
	"crypto/tls"
	"encoding/binary"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/go-json-experiment/json"

	"github.com/zero/zero/client"
	"github.com/zero/zero/internal/must"
	"github.com/zero/zero/schemas/api"
)

// test/interop drives the bridge with the real SDK. These tests are of what the SDK never sends.

const testKey = "e2b_0123456789abcdef0123456789abcdef"

// awayControl answers every call as a control that cannot serve, and counts them.
type awayControl struct {
	calls atomic.Int64
	// hold, if set, keeps the answers back until it is closed.
	hold chan struct{}
}

func (c *awayControl) RoundTrip(r *http.Request) (*http.Response, error) {
	c.calls.Add(1)
	if c.hold != nil {
		<-c.hold
	}
	if r.Body != nil {
		_, _ = io.Copy(io.Discard, r.Body)
	}
	recorder := httptest.NewRecorder()
	api.Refuse(recorder, api.Errorf(api.Unavailable, "control is away"))
	return recorder.Result(), nil
}

func newBridge() (sandbox, *awayControl) {
	control, away := client.NewWithTLS("https://control.invalid", "token", &tls.Config{}), new(awayControl)
	control.HTTP().Transport = away
	b := must.Get(New(control, Config{Namespace: "default", Templates: []string{"box"}, APIKey: testKey}))
	return sandbox{b, "box", newID("box", true)}, away
}

func (s sandbox) call(method, target, body string, headers ...string) *httptest.ResponseRecorder {
	request, recorder := httptest.NewRequest(method, target, strings.NewReader(body)), httptest.NewRecorder()
	for i := 0; i < len(headers); i += 2 {
		request.Header.Set(headers[i], headers[i+1])
	}
	s.bridge.ServeHTTP(recorder, request)
	return recorder
}

func (s sandbox) envd(path string) string {
	return fmt.Sprintf("http://%d-%s.localhost%s", envdPort, s.id, path)
}

func envelope(message string) string {
	return string(binary.BigEndian.AppendUint32([]byte{0}, uint32(len(message)))) + message
}

func TestABridgeNeedsAKeyThatCannotBeGuessed(t *testing.T) {
	for _, key := range []string{"", "e2b_", "e2b_abc", testKey[4:], testKey + "G", strings.ToUpper(testKey)} {
		if _, err := New(nil, Config{Templates: []string{"box"}, APIKey: key}); err == nil {
			t.Errorf("the key %q was taken", key)
		}
	}
}

func TestARequestWithoutCredentialsCostsControlNothing(t *testing.T) {
	s, control := newBridge()
	other := sandbox{s.bridge, "box", newID("box", true)}
	for _, target := range []string{
		"/sandboxes", "/v2/sandboxes", "/sandboxes/" + s.id + "/connect", "/templates", "/files?path=/a", s.envd("/health"),
		s.envd("/files?path=/a&signature=v1_"), s.envd("/process.Process/List"), s.envd("/sandboxes"), "http://80-" + s.id + ".localhost/",
	} {
		for _, method := range []string{http.MethodGet, http.MethodPost} {
			got := s.call(method, target, "{}", accessTokenHeader, other.accessToken(), trafficTokenHeader, other.trafficToken(),
				apiKeyHeader, s.accessToken())
			if got.Code != http.StatusUnauthorized && got.Code != http.StatusForbidden || control.calls.Load() > 0 {
				t.Fatalf("%s %s: %d %s, after %d calls", method, target, got.Code, got.Body, control.calls.Load())
			}
		}
	}
}

func TestOneSandboxsPortsCannotTakeAllOfTheBridgesConnections(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, control := newBridge()
		control.hold = make(chan struct{})
		greedy, other := newID("box", false), newID("box", false)
		get := func(port int, id string) int {
			return s.call(http.MethodGet, fmt.Sprintf("http://%d-%s.localhost/", port, id), "").Code
		}
		var waiting sync.WaitGroup
		for i := range 2 * maxPortRequests {
			waiting.Go(func() { get(1+i, greedy) })
		}
		waiting.Go(func() { get(80, other) })
		synctest.Wait()
		if calls := control.calls.Load(); calls != maxPortRequests+1 {
			t.Errorf("control has %d calls", calls)
		}
		close(control.hold)
		waiting.Wait()
		if status := get(80, greedy); status != http.StatusServiceUnavailable || len(s.bridge.portRequests.counts) > 0 {
			t.Errorf("afterwards a request gets %d, and the counts are %v", status, s.bridge.portRequests.counts)
		}
	})
}

func TestBadRequestsAreRefusedWithTheirCause(t *testing.T) {
	s, _ := newBridge()
	start, list := s.envd("/process.Process/Start"), s.envd("/process.Process/List")
	for _, test := range []struct{ method, target, mediaType, body, want string }{
		{"POST", "/sandboxes", "", `{"templateID": "box", "gpu": 1}`, "does not serve gpu"},
		{"POST", "/sandboxes", "", `{"templateID": "box", "mcp": null, "volumeMounts": [ ], "network": {}}`, "control is away"},
		{"POST", "/sandboxes", "", `{"templateID": "box", "timeout": -1}`, "/timeout"},
		{"POST", "/sandboxes", "", `{"templateID": "box", "metadata": {"e2b.zero/variables": ""}}`, "keeps for itself"},
		{"POST", "/sandboxes", "", strings.Repeat(" ", maxRequestBytes+1), "over 1 MiB"},
		{"GET", "/sandboxes/alice", "", "", "there is no sandbox"},
		{"GET", "/v2/sandboxes?limit=101", "", "", "limit must be from 1 to 100"},
		{"GET", "/v2/sandboxes?metadata=a%3D%25zz", "", "", "metadata must be"},
		{"GET", "http://99999-" + s.id + ".localhost/", "", "", "from 1 to 65535"},
		{"POST", list, "application/proto", "", "does not serve the content type application/proto"},
		{"POST", start, streamType, envelope("{}")[:6], "one whole message"},
		{"POST", start, streamType, "\x01" + envelope("{}")[1:], "does not serve compressed"},
		{"POST", s.envd("/process.Process/StreamInput"), streamType, "", "does not serve Process.StreamInput"},
		{"POST", s.envd("/files"), "multipart/form-data; boundary=x", "--x\r\nContent-Dis", "the upload cannot be read"},
		{"GET", s.envd("/envs"), "", "", "does not serve GET /envs"},
	} {
		got := s.call(test.method, test.target, test.body, apiKeyHeader, testKey, accessTokenHeader, s.accessToken(),
			"Content-Type", test.mediaType)
		if !strings.Contains(got.Body.String(), test.want) {
			t.Errorf("%s %s %.80q: got %d %q, want %q", test.method, test.target, test.body, got.Code, got.Body, test.want)
		}
	}
}

// Control is away, so whatever is sent must be refused, and as the caller's fault or control's.
func FuzzRequests(f *testing.F) {
	f.Add(uint8(0), "", "", `{"templateID": "box", "timeout": 5, "metadata": {"a": "b"}, "network": {"allowPublicTraffic": false}}`)
	f.Add(uint8(1), "metadata=a%3Db&state=running,paused&limit=5&order=asc&startedAfter=2027-01-01T00:00:00Z", "", "")
	f.Add(uint8(2), "", streamType, envelope(`{"process": {"cmd": "sh", "args": ["-l"]}, "pty": {"size": {"cols": 1}}}`))
	f.Add(uint8(3), "", unaryType, `{"process": {"pid": 1}, "input": {"stdin": "YQ=="}}`)
	f.Add(uint8(4), "path=a", "multipart/form-data; boundary=x", "--x\r\nContent-Disposition: form-data; name=file\r\n\r\na\r\n--x--")
	f.Add(uint8(5), "path=a&signature=v1_a&signature_expiration=1", "", "")
	s, _ := newBridge()
	routes := [][2]string{
		{"POST", "/sandboxes"}, {"GET", "/v2/sandboxes"}, {"POST", s.envd("/process.Process/Start")},
		{"POST", s.envd("/process.Process/SendInput")}, {"POST", s.envd("/files")}, {"GET", "/files"},
	}
	f.Fuzz(func(t *testing.T, choice uint8, query, mediaType, body string) {
		route := routes[int(choice)%len(routes)]
		values, _ := url.ParseQuery(query)
		got := s.call(route[0], route[1]+"?"+values.Encode(), body, apiKeyHeader, testKey, accessTokenHeader, s.accessToken(),
			"Content-Type", mediaType)
		text := got.Body.String()
		if got.Code == http.StatusInternalServerError || text != "[]" && !strings.Contains(text, `"message":`) {
			t.Errorf("%s: %d %q", route, got.Code, text)
		}
	})
}

func TestASandboxCannotGiveItselfMetadata(t *testing.T) {
	u := api.Unit{Labels: map[string]string{"team": "red", "user": "ada"}, PublishedLabels: []string{"user"}}
	if got := fmt.Sprint(metadataOf(u)); got != "map[team:red]" {
		t.Errorf("its metadata are %s", got)
	}
	if !publishesAny(u, map[string]string{"user": "ada"}) || publishesAny(u, map[string]string{"team": "red"}) {
		t.Error("a filter does not tell its own labels from those of its caller")
	}
}

func TestAFormTakesNoNameThatItsEscapingMakesAmbiguous(t *testing.T) {
	s, _ := newBridge()
	for name, ambiguous := range map[string]bool{"q%22x": true, "a%0Ab": true, "a%0Db": true, `a\\b`: true, "50%25 a%20b": false} {
		form := "--x\r\nContent-Disposition: form-data; name=file; filename=\"" + name + "\"\r\n\r\na\r\n--x--"
		for query, refused := range map[string]bool{"": ambiguous, "?path=" + url.QueryEscape(name): false} {
			got := s.call(http.MethodPost, s.envd("/files"+query), form, accessTokenHeader, s.accessToken(),
				"Content-Type", "multipart/form-data; boundary=x")
			if strings.Contains(got.Body.String(), "files.write(path, data)") != refused {
				t.Errorf("%s with the query %q: %d %s", name, query, got.Code, got.Body)
			}
		}
	}
}

// pausedControl has one paused unit, and notes the calls that would change it.
type pausedControl struct {
	afterStart api.UnitState
	changes    []string
}

func (c *pausedControl) RoundTrip(r *http.Request) (*http.Response, error) {
	u := api.Unit{ID: "u", State: api.UnitStopped, OnExpiry: api.ExpiryDeletes}
	if r.Method != http.MethodGet {
		var change api.UnitChange
		if err := json.UnmarshalRead(r.Body, &change); err != nil {
			return nil, err
		}
		c.changes = append(c.changes, r.Method+" "+string(change.OnExpiry))
		u.State, u.Labels = c.afterStart, change.Labels.Apply(nil)
	}
	recorder := httptest.NewRecorder()
	answer(recorder, http.StatusOK, u)
	return recorder.Result(), nil
}

func TestAFailedResumeStopsNothingAndLetsNoTimeoutDeleteFiles(t *testing.T) {
	for state, want := range map[api.UnitState]string{api.UnitStarting: "503 [POST stop]", api.UnitReady: "201 [POST stop PATCH delete]"} {
		s, _ := newBridge()
		control := &pausedControl{afterStart: state}
		s.bridge.control.HTTP().Transport = control
		answer := s.call(http.MethodPost, "/sandboxes/"+s.id+"/connect", `{"timeout": 60}`, apiKeyHeader, testKey)
		if got := fmt.Sprint(answer.Code, control.changes); got != want {
			t.Errorf("a resume that leaves it %s gives %s, want %s: %s", state, got, want, answer.Body)
		}
	}
}
