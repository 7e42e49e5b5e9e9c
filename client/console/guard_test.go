package console

import (
	"bytes"
	"errors"
	"io"
	"io/fs"
	"net/http"
	"os"
	"strings"
	"testing"

	"github.com/zero/zero/internal/must"
	"github.com/zero/zero/test/lab"
)

func TestTheLinkLetsOneBrowserIn(t *testing.T) {
	s := serve(t, admin)
	_, ticket, _ := strings.Cut(s.Link(), "#")
	exchange := func(ticket string, headers ...string) (int, string) {
		response := s.request(http.MethodPost, "/-/key", append(headers, keyHeader, ticket)...)
		return response.StatusCode, string(must.Get(io.ReadAll(response.Body)))
	}
	for _, wrong := range []string{"", ticket[1:], ticket + "A"} {
		if status, _ := exchange(wrong); status != http.StatusUnauthorized {
			t.Errorf("the ticket %q got %d", wrong, status)
		}
	}
	if status, _ := exchange(ticket, "Origin", "http://site.test"); status != http.StatusUnauthorized {
		t.Errorf("another site's page got %d", status)
	}
	status, key := exchange(ticket)
	if status != http.StatusOK || s.request(http.MethodGet, "/-/live/", keyHeader, key).StatusCode != http.StatusOK {
		t.Fatalf("the first use got %d: %s", status, key)
	}
	if status, text := exchange(ticket); status != http.StatusUnauthorized || strings.Contains(text, key) {
		t.Errorf("the second use got %d: %s", status, text)
	}
}

func TestEveryViewAndActionRefusesAllButTheBrowserThatCameIn(t *testing.T) {
	s := serve(t, admin)
	_, port, _ := strings.Cut(s.guard.host, ":")
	key := s.guard.key
	for who, refused := range map[string]struct {
		status  int
		headers []string
	}{
		"another user":          {http.StatusUnauthorized, nil},
		"the ticket as a key":   {http.StatusUnauthorized, []string{keyHeader, s.guard.ticket}},
		"the key as a cookie":   {http.StatusUnauthorized, []string{"Cookie", "key=" + key}},
		"another site":          {http.StatusUnauthorized, []string{keyHeader, key, "Origin", "http://site.test"}},
		"a file":                {http.StatusUnauthorized, []string{keyHeader, key, "Origin", "null"}},
		"another port":          {http.StatusUnauthorized, []string{keyHeader, key, "Sec-Fetch-Site", "same-site"}},
		"another host name":     {http.StatusMisdirectedRequest, []string{keyHeader, key, "Host", "site.test:" + port}},
		"another loopback name": {http.StatusMisdirectedRequest, []string{keyHeader, key, "Host", "localhost:" + port}},
	} {
		for _, v := range views {
			for method, prefix := range map[string]string{http.MethodGet: "/-/live", http.MethodPost: "/-/act"} {
				if status := s.request(method, prefix+addressOf(v), refused.headers...).StatusCode; status != refused.status {
					t.Errorf("%s got %d for %s %s", who, status, method, v.path)
				}
			}
		}
	}
	restart := "/workloads/shop/web/restart"
	s.view(restart)
	s.request(http.MethodGet, "/-/act"+restart, keyHeader, key)
	if calls := s.fake.changing.Load(); calls != 0 {
		t.Fatalf("%d changes have reached control", calls)
	}
	s.request(http.MethodPost, "/-/act"+restart, keyHeader, key, "Origin", "http://"+s.guard.host, "Sec-Fetch-Site", "same-origin")
	if calls := s.fake.changing.Load(); calls != 1 {
		t.Errorf("the browser's own answer made %d changes", calls)
	}
}

func TestWhatNeedsNoKeyIsTheSameForEveryClusterAndHasThePolicy(t *testing.T) {
	s := serve(t, admin)
	for path, file := range map[string]string{"/": "page.html", "/workloads/shop/web": "page.html", "/static/console.js": "console.js"} {
		response := s.request(http.MethodGet, path, "Origin", "http://site.test")
		if !bytes.Equal(must.Get(io.ReadAll(response.Body)), must.Get(static.ReadFile("static/"+file))) {
			t.Errorf("%s is not %s", path, file)
		}
		policy := response.Header.Get("Content-Security-Policy")
		if !strings.HasPrefix(policy, "default-src 'none';") || !strings.Contains(policy, "frame-ancestors 'none'") ||
			strings.Contains(policy, "unsafe") || response.Header.Get("Access-Control-Allow-Origin") != "" {
			t.Errorf("%s has the headers %v", path, response.Header)
		}
	}
}

func TestTheBrowserGetsTheLinkInAPrivateFileThatDoesNotLast(t *testing.T) {
	s, dir := serve(t, admin), t.TempDir()
	script := "#!/bin/sh\ncd " + dir + `; { echo "$@"; stat -c %a "$1" "${1%/*}"; cat "$1"; } >new; mv new seen`
	must.Do(t, os.WriteFile(dir+"/browser", []byte(script), 0o700))
	t.Setenv("BROWSER", dir+"/browser")
	opened := make(chan error)
	go func() { opened <- s.Open(t.Context()) }()
	var seen []byte
	lab.Eventually(t, func() (err error) {
		seen, err = os.ReadFile(dir + "/seen")
		return err
	})
	arguments, rest, _ := strings.Cut(string(seen), "\n")
	if strings.Contains(arguments, s.guard.ticket) || !strings.HasPrefix(rest, "600\n700\n") || !strings.Contains(rest, s.Link()) {
		t.Errorf("the browser saw:\n%s", seen)
	}
	s.request(http.MethodPost, "/-/key", keyHeader, s.guard.ticket)
	must.Do(t, <-opened)
	if _, err := os.Stat(arguments); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("the file is still there: %v", err)
	}
}
