// Package endpoint is the live end of one contract directory: its files, its inbox and its socket. It needs no privilege.
package endpoint

import (
	"github.com/zero/zero/contract/dir"
	"github.com/zero/zero/contract/lifecycle"
	"github.com/zero/zero/contract/signals"
	"github.com/zero/zero/schemas/unit"
)

// Endpoint is served from its first Publish until Close. One goroutine uses it.
type Endpoint struct {
	// Published is what the files and the socket say.
	Published unit.SignalResponse

	files  dir.Writer
	inbox  *signals.Inbox
	socket *signals.Socket
}

// Publish updates the files and the socket. The first call also opens the socket and watches the signal directory.
func (e *Endpoint) Publish(next unit.SignalResponse, d dir.Dir, watcher *signals.Watcher, receive signals.Receiver) (err error) {
	if e.inbox == nil {
		inbox, err := watcher.Watch(d.Signals())
		if err != nil {
			return err
		}
		e.inbox, e.files.Dir = inbox, d
	}
	if err := e.files.Write(next.Files); err != nil {
		return err
	}
	if e.socket == nil {
		e.socket, err = signals.Serve(d.Socket(), next, receive)
		if err != nil {
			return err
		}
	}
	e.inbox.Charge(&next)
	e.Published = e.socket.Publish(next)
	return nil
}

// Serving reports whether the socket is open.
func (e *Endpoint) Serving() bool { return e.socket != nil }

// Written receives when there may be something to Read.
func (e *Endpoint) Written() <-chan struct{} {
	if e.inbox == nil {
		return nil
	}
	return e.inbox.Written()
}

// Read passes on every signal that has been written by now. The files stay until record has succeeded.
func (e *Endpoint) Read(handle func(unit.SignalRequest, lifecycle.Now) error, record func() error) error {
	if e.inbox == nil {
		return nil
	}
	return e.inbox.Take(func(signals []unit.SignalRequest) error {
		for _, request := range signals {
			_ = handle(request, lifecycle.ReadClocks()) // a file has no answer
		}
		return record()
	})
}

// Discard discards what a run wrote too late to be read.
func (e *Endpoint) Discard() {
	if e.inbox != nil {
		e.inbox.Clear()
	}
}

// Close stops serving. The files stay.
func (e *Endpoint) Close() {
	if e.inbox != nil {
		e.inbox.Close()
	}
	if e.socket != nil {
		e.socket.Close()
	}
	*e = Endpoint{}
}
