package probe

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/zero/zero/internal/sockets"
	"github.com/zero/zero/schemas/unit"
)

// Files names the contract's files, without .json.
var Files = []string{"contract", "unit", "user-data", "allocation", "state"}

// Counters names the file that only a pod with counters or lists has.
const Counters = "counters"

func path(parts ...string) string { return filepath.Join(unit.Dir, filepath.Join(parts...)) }

// View is what a pod has been given.
type View struct {
	// Variables are those that the contract names.
	Variables map[string]string
	// Files holds those of Files and Counters that can be read.
	Files            map[string]string
	HasDir, HasToken bool
	// UserMap is /proc/self/uid_map.
	UserMap string
}

func look(context.Context, None) (View, error) {
	view := View{Variables: map[string]string{}, Files: map[string]string{}}
	for _, entry := range os.Environ() {
		if name, value, _ := strings.Cut(entry, "="); strings.HasPrefix(name, "ZAROZ_") || name == "MEMORY_LIMIT_MIB" {
			view.Variables[name] = value
		}
	}
	for _, name := range append([]string{Counters}, Files...) {
		if text, err := os.ReadFile(path(name + ".json")); err == nil {
			view.Files[name] = strings.TrimSpace(string(text))
		}
	}
	_, noDir := os.Stat(unit.Dir)
	_, noToken := os.ReadFile(path("credentials", "token"))
	users, err := os.ReadFile("/proc/self/uid_map")
	view.HasDir, view.HasToken, view.UserMap = noDir == nil, noToken == nil, string(users)
	return view, err
}

// File is a signal by file.
type File struct {
	Signal unit.Signal
	Text   string
}

func write(_ context.Context, file File) (None, error) {
	return None{}, os.WriteFile(path("signals", filepath.Base(string(file.Signal))), []byte(file.Text), 0o644)
}

// Request goes to signal.sock, or with API to ZAROZ_API_URL under the pod's token.
type Request struct {
	API                bool
	Method, Path, Body string
}

// Answer is a Request's.
type Answer struct {
	Status int
	Body   string
}

func send(ctx context.Context, r Request) (Answer, error) {
	transport, base, header := &http.Transport{DisableKeepAlives: true}, "http://zaroz", http.Header{}
	if r.API {
		token, err := os.ReadFile(path("credentials", "token"))
		if err != nil {
			return Answer{}, err
		}
		base = os.Getenv("ZAROZ_API_URL")
		header.Set("Authorization", "Bearer "+string(token))
	} else {
		transport.DialContext = sockets.DialUnix(path("signal.sock"))
	}
	request, err := http.NewRequestWithContext(ctx, r.Method, base+"/"+strings.TrimPrefix(r.Path, "/"), strings.NewReader(r.Body))
	if err != nil {
		return Answer{}, err
	}
	request.Header = header
	response, err := transport.RoundTrip(request)
	if err != nil {
		return Answer{}, err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	return Answer{response.StatusCode, string(body)}, err
}

// Readings counts reads of a file, and those that found no whole JSON value.
type Readings struct{ Reads, Torn int }

// reread reads user-data.json without a pause, until it holds a text.
func reread(ctx context.Context, last string) (seen Readings, _ error) {
	for ctx.Err() == nil {
		text, err := os.ReadFile(path("user-data.json"))
		seen.Reads++
		if err != nil || !jsontext.Value(text).IsValid() {
			seen.Torn++
		}
		if strings.TrimSpace(string(text)) == last {
			break
		}
	}
	return seen, ctx.Err()
}

// tamper leaves things that are no signals in signals/, and lists what it could do though it should not.
func tamper(context.Context, None) (managed []string, _ error) {
	for what, try := range map[string]func() error{
		"rewrite state.json":       func() error { return os.WriteFile(path("state.json"), nil, 0o644) },
		"remove allocation.json":   func() error { return os.Remove(path("allocation.json")) },
		"remove signal.sock":       func() error { return os.Remove(path("signal.sock")) },
		"add a file to /zaroz":     func() error { return os.WriteFile(path("added"), nil, 0o644) },
		"put 16 MiB into signals/": func() error { return os.WriteFile(path("signals", "huge"), make([]byte, 16<<20), 0o644) },
	} {
		if try() == nil {
			managed = append(managed, what)
		}
	}
	err := errors.Join(os.Remove(path("signals", "huge")), os.Symlink("../state.json", path("signals", "ready")),
		syscall.Mkfifo(path("signals", "accepting"), 0o644), os.Mkdir(path("signals", "shutdown"), 0o755))
	if err != nil {
		return nil, fmt.Errorf("filling signals/: %w", err)
	}
	return managed, nil
}
