package e2e

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/coder/websocket"
	"github.com/go-json-experiment/json"

	"github.com/zero/zero/internal/must"
	"github.com/zero/zero/test/lab"
)

// webSite is a spec of site:lab whose port 8080 has these members in public.http, and whose port 9090 is private.
func webSite(name, members, settings string, more ...string) string {
	listens := `"listens": [{"name": "http", "port": 8080, "public": {"http": {` + members + `}}}, {"name": "grpc", "port": 9090}]`
	container := `{"name": "c", "image": "site:lab", "readiness": {"tcp": {"port": 8080}}}`
	return with(workload(name, container, append(more, listens)...), `"settings": {`+settings+`}`)
}

func plainHost(host string) string { return fmt.Sprintf(`"hosts": [%q], "tls": "none"`, host) }

// webClient finds every host name at one address, and keeps its connections.
type webClient struct {
	*http.Client
	dial  func(ctx context.Context, port string) (net.Conn, error)
	dials atomic.Int64
}

type dialFunc = func(ctx context.Context, network, address string) (net.Conn, error)

func newWebClient(t *testing.T, from dialFunc, address string, http2 bool) *webClient {
	v := &webClient{}
	v.dial = func(ctx context.Context, port string) (net.Conn, error) {
		v.dials.Add(1)
		return from(ctx, "tcp", net.JoinHostPort(address, port))
	}
	transport := &http.Transport{Protocols: new(http.Protocols), DialContext: func(ctx context.Context, _, to string) (net.Conn, error) {
		_, port, _ := net.SplitHostPort(to)
		return v.dial(ctx, port)
	}}
	transport.TLSClientConfig = &tls.Config{RootCAs: x509.NewCertPool()}
	transport.TLSClientConfig.RootCAs.AppendCertsFromPEM(must.Get(os.ReadFile(lab.RegistryCA(t))))
	transport.Protocols.SetHTTP2(http2)
	transport.Protocols.SetHTTP1(!http2)
	transport.Protocols.SetUnencryptedHTTP2(http2)
	v.Client = &http.Client{Transport: transport}
	t.Cleanup(v.CloseIdleConnections)
	return v
}

// ask posts, since Go's client would repeat a GET that fails on a kept connection, and so hide the failure.
func (v *webClient) ask(url string, header ...string) (answer lab.SiteAnswer, _ error) {
	ctx, cancel := context.WithTimeout(context.Background(), lab.Timeout)
	defer cancel()
	request := must.Get(http.NewRequestWithContext(ctx, http.MethodPost, url, strings.NewReader("hello")))
	for i := 0; i < len(header); i += 2 {
		request.Header.Set(header[i], header[i+1])
	}
	request.Host = cmp.Or(request.Header.Get("Host"), request.Host)
	response, err := v.Do(request)
	if err != nil {
		return answer, err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err != nil || response.StatusCode != http.StatusOK {
		return answer, fmt.Errorf("%s: %s %s (%v)", url, response.Status, body, err)
	}
	err = json.Unmarshal(body, &answer)
	return answer, err
}

// reaches waits until a workload answers at a URL.
func (v *webClient) reaches(t *testing.T, url, name string) (answer lab.SiteAnswer) {
	t.Helper()
	lab.Eventually(t, func() (err error) {
		answer, err = v.ask(url)
		if err == nil && answer.Workload != name {
			err = fmt.Errorf("%s is answered by %s, not by %s", url, answer.Workload, name)
		}
		return err
	})
	return answer
}

// failsWith waits until a request fails with some words.
func (v *webClient) failsWith(t *testing.T, url, words string) {
	t.Helper()
	lab.Eventually(t, func() error {
		if answer, err := v.ask(url); err == nil || !strings.Contains(err.Error(), words) {
			return fmt.Errorf("%s: want %q, got %v from %q", url, words, err, answer.Workload)
		}
		return nil
	})
}

// openSocket gives a function that fails the test unless a WebSocket still echoes, and one that closes it.
func (v *webClient) openSocket(t *testing.T, host string) (echoes, hangUp func()) {
	t.Helper()
	socket, _, err := websocket.Dial(t.Context(), "ws://"+host+"/socket", &websocket.DialOptions{HTTPClient: v.Client})
	must.Do(t, err)
	hangUp = func() { _ = socket.CloseNow() }
	t.Cleanup(hangUp)
	return func() {
		t.Helper()
		ctx, cancel := context.WithTimeout(t.Context(), lab.Timeout)
		defer cancel()
		must.Do(t, socket.Write(ctx, websocket.MessageText, []byte("ping")))
		_, echoed, err := socket.Read(ctx)
		must.Do(t, err)
		equal(t, "the echo", string(echoed), "ping")
	}, hangUp
}

// underVisits fails the test if any request of some visitors fails while something happens. Each asks before, during and after it.
func underVisits(t *testing.T, visitors []*webClient, url string, happen func()) {
	t.Helper()
	var begun, clients sync.WaitGroup
	var done atomic.Bool
	defer clients.Wait()
	defer done.Store(true)
	for i, v := range visitors {
		begun.Add(1)
		clients.Go(func() {
			noteBegun := sync.OnceFunc(begun.Done)
			for answered, last := 0, false; !last; answered++ {
				last = done.Load()
				_, err := v.ask(url)
				noteBegun()
				if err != nil {
					t.Errorf("visitor %d, after %d answers: %v", i, answered, err)
					return
				}
				time.Sleep(2 * time.Millisecond)
			}
		})
	}
	begun.Wait()
	happen()
}
