// Package chromium drives Debian's Chromium on a sealed host, through its DevTools protocol on a pipe.
package chromium

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/zero/zero/internal/must"
	"github.com/zero/zero/test/lab"
	"github.com/zero/zero/test/lab/sealed"
)

// Command gives the arguments of env that start a headless Chromium with a home of its own. Every name leads to the host's loopback.
func Command(home string, more ...string) []string {
	args := []string{
		"HOME=" + home, "TMPDIR=/tmp", "chromium", "--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--no-proxy-server",
		"--disable-background-networking", "--disable-component-update", "--disable-sync", "--user-data-dir=" + home + "/profile",
		"--host-resolver-rules=MAP * 127.0.0.1",
	}
	if os.Geteuid() == 0 {
		args = append(args, "--no-sandbox")
	}
	return append(args, more...)
}

// Browser is a Chromium that runs until the test ends.
type Browser struct {
	daemon   *lab.Daemon
	commands io.Writer
	// ended is closed once it sends no more.
	ended chan struct{}

	mutex   sync.Mutex
	lastID  int
	waiting map[int]chan message
	// faults has, by tab, what scripts have thrown and what a content policy has refused.
	faults map[string][]string
}

// message is a command, its answer, or an event.
type message struct {
	ID      int            `json:"id,omitzero"`
	Session string         `json:"sessionId,omitzero"`
	Method  string         `json:"method,omitzero"`
	Params  jsontext.Value `json:"params,omitzero"`
	Result  jsontext.Value `json:"result,omitzero"`
	Error   jsontext.Value `json:"error,omitzero"`
}

// Start starts one.
func Start(t lab.T, host *sealed.Host) *Browser {
	t.Helper()
	home, err := os.MkdirTemp(host.Dir, "home")
	must.Do(t, err)
	commandsOut, commandsIn, err := os.Pipe()
	must.Do(t, err)
	defer commandsOut.Close()
	answersOut, answersIn, err := os.Pipe()
	must.Do(t, err)
	defer answersIn.Close()
	cmd := host.Command("env", Command(home, "--remote-debugging-pipe", "--no-startup-window")...)
	cmd.ExtraFiles = []*os.File{commandsOut, answersIn}
	b := &Browser{commands: commandsIn, ended: make(chan struct{}), waiting: map[int]chan message{}, faults: map[string][]string{}}
	b.daemon = lab.StartDaemon(t, cmd, filepath.Join(home, "chromium.log"))
	t.Cleanup(func() {
		commandsIn.Close()
		answersOut.Close()
	})
	go b.read(bufio.NewReader(answersOut))
	return b
}

func (b *Browser) read(answers *bufio.Reader) {
	defer close(b.ended)
	for {
		var m message
		text, err := answers.ReadBytes(0)
		if err != nil || json.Unmarshal(text[:len(text)-1], &m, jsontext.AllowInvalidUTF8(true)) != nil {
			return
		}
		b.mutex.Lock()
		if answered := b.waiting[m.ID]; answered != nil {
			answered <- m
			delete(b.waiting, m.ID)
		} else if m.isFault() {
			b.faults[m.Session] = append(b.faults[m.Session], string(m.Params))
		}
		b.mutex.Unlock()
	}
}

func (m message) isFault() bool {
	var logged struct {
		Entry struct {
			Source string `json:"source"`
		} `json:"entry"`
	}
	return m.Method == "Runtime.exceptionThrown" ||
		m.Method == "Log.entryAdded" && json.Unmarshal(m.Params, &logged) == nil && logged.Entry.Source == "security"
}

// call sends a command, whose parameters are JSON text, and gives its result.
func (b *Browser) call(session, method, params string) (jsontext.Value, error) {
	answered := make(chan message, 1)
	b.mutex.Lock()
	b.lastID++
	id := b.lastID
	b.waiting[id] = answered
	b.mutex.Unlock()
	text, err := json.Marshal(message{ID: id, Session: session, Method: method, Params: jsontext.Value(params)})
	if err != nil {
		return nil, err
	}
	if _, err := b.commands.Write(append(text, 0)); err != nil {
		return nil, fmt.Errorf("%s: %w\n%s", method, err, b.daemon.Tail())
	}
	select {
	case answer := <-answered:
		if answer.Error != nil {
			return nil, fmt.Errorf("%s: %s", method, answer.Error)
		}
		return answer.Result, nil
	case <-b.ended:
	case <-time.After(lab.Timeout):
	}
	return nil, fmt.Errorf("chromium did not answer %s\n%s", method, b.daemon.Tail())
}

// Quote gives text as a string of JSON and of JavaScript.
func Quote(text string) string {
	quoted, _ := jsontext.AppendQuote(nil, text) // it only replaces what is not UTF-8
	return string(quoted)
}
