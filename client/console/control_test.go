package console

import (
	"bufio"
	"cmp"
	"net/http"
	"net/http/httptest"
	"net/url"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/zero/zero/client"
	"github.com/zero/zero/internal/loop"
	"github.com/zero/zero/internal/must"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/spec"
	"github.com/zero/zero/test/lab/sealed"
)

func TestMain(m *testing.M) { sealed.Main(m) }

// hostile would end any element, attribute or string that it was put into as it is.
const hostile = "\"'></pre></title></option><img src=x onerror=alert(1)>`<script>alert(2)</script>`"

// fakeControl answers every route with hostile text in each string, and with one item in each list.
type fakeControl struct {
	role api.NamespaceRole
	// changing counts the calls that could change something.
	changing atomic.Int64
	// instead has the handlers that answer some routes in its place, by the route's name.
	instead sync.Map
}

func (f *fakeControl) answer(w http.ResponseWriter, r *http.Request, endpoint api.Endpoint) {
	if handler, found := f.instead.Load(endpoint.Name); found {
		handler.(func(http.ResponseWriter, *http.Request))(w, r)
		return
	}
	value := reflect.New(endpoint.Out)
	fill(value.Elem())
	switch out := value.Interface().(type) {
	case *api.Identity:
		out.Roles = []api.NamespaceRole{f.role}
	case *api.Changes:
		out.Changes = nil
		if r.URL.Query().Has("after") {
			loop.Sleep(r.Context(), time.Second)
		}
	case *api.Revision:
		out.Revision = 1 // not the current one
	case *api.Plan: // it changes nothing
	default:
		if r.Method != http.MethodGet {
			f.changing.Add(1)
		}
	}
	_ = json.MarshalWrite(w, value.Interface()) // the console shows a broken answer as a failure
}

func fill(value reflect.Value) {
	switch known := value.Addr().Interface().(type) {
	case *time.Time:
		*known = time.Now()
		return
	case *jsontext.Value:
		*known = must.Get(json.Marshal(hostile))
		return
	case *spec.Spec:
		*known = spec.Spec{Name: hostile, Kind: spec.Service, Pod: spec.Pod{Containers: []spec.Container{{Name: hostile, Image: hostile}}}}
		return
	case **spec.Pod, **spec.Override:
		return
	case *spec.Connect:
		known.Workload = hostile + "2"
		return
	}
	switch value.Kind() {
	case reflect.String:
		value.SetString(hostile)
	case reflect.Bool:
		value.SetBool(true)
	case reflect.Int, reflect.Int64:
		value.SetInt(2)
	case reflect.Pointer:
		value.Set(reflect.New(value.Type().Elem()))
		fill(value.Elem())
	case reflect.Slice:
		value.Set(reflect.MakeSlice(value.Type(), 1, 1))
		fill(value.Index(0))
	case reflect.Map:
		if labels, ok := value.Addr().Interface().(*map[string]string); ok {
			*labels = map[string]string{hostile: hostile}
		}
	case reflect.Struct:
		for i := range value.NumField() {
			if value.Field(i).CanSet() {
				fill(value.Field(i))
			}
		}
	}
}

// served is a console in front of a fakeControl.
type served struct {
	*Console
	t    *testing.T
	fake *fakeControl
}

func serve(t *testing.T, role api.NamespaceRole) served {
	fake, routes := &fakeControl{role: role}, http.NewServeMux()
	for _, endpoint := range api.Endpoints {
		routes.HandleFunc(endpoint.Method+" "+endpoint.Path, func(w http.ResponseWriter, r *http.Request) { fake.answer(w, r, endpoint) })
	}
	server := httptest.NewTLSServer(routes)
	t.Cleanup(server.Close)
	control := client.NewWithTLS(server.URL, "token", server.Client().Transport.(*http.Transport).TLSClientConfig.Clone())
	c, err := Listen(t.Context(), control, hostile, 0)
	must.Do(t, err)
	ended := make(chan error)
	go func() { ended <- c.Serve(t.Context()) }()
	t.Cleanup(func() { must.Do(t, <-ended) })
	return served{c, t, fake}
}

var admin = api.NamespaceRole{Role: api.Admin}

// request sends headers that are given as names and values in turn.
func (s served) request(method, path string, headers ...string) *http.Response {
	s.t.Helper()
	request, err := http.NewRequestWithContext(s.t.Context(), method, "http://"+s.guard.host+path, nil)
	must.Do(s.t, err)
	for pair := range slices.Chunk(headers, 2) {
		request.Header.Set(pair[0], pair[1])
	}
	request.Host = cmp.Or(request.Header.Get("Host"), request.Host)
	response, err := http.DefaultClient.Do(request)
	must.Do(s.t, err)
	s.t.Cleanup(func() { response.Body.Close() })
	return response
}

// view gives the HTML that the stream of an address starts with.
func (s served) view(address string) (html string) {
	s.t.Helper()
	response := s.request(http.MethodGet, "/-/live"+address, keyHeader, s.guard.key)
	defer response.Body.Close()
	for lines := bufio.NewReader(response.Body); ; {
		line, err := lines.ReadString('\n')
		must.Do(s.t, err)
		if data, found := strings.CutPrefix(line, "data: "); found {
			must.Do(s.t, json.Unmarshal([]byte(data), &html))
			return html
		}
	}
}

// addressOf fills a view's path in with hostile names.
func addressOf(v view) string {
	path := strings.NewReplacer("{$}", "", "{revision}", "1").Replace(v.path)
	return regexp.MustCompile(`{\w+}`).ReplaceAllLiteralString(path, url.PathEscape(hostile))
}
