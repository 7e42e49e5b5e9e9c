// Package endpoint is the live end of one contract directory: its files, its inbox and its socket. It needs no privilege.
package endpoint

import (
	"github.com/zero/zero/contract/dir"
	"github.com/zero/zero/contract/lifecycle"
	"github.com/zero/zero/contract/signals"
	"github.com/zero/zero/schemas/unit"
)

// Endpoint is served from its first Show until Close. One goroutine uses it.
type Endpoint struct {
	// Published is what the files and the socket say.
	Published unit.SignalResponse

	files  dir.Writer
	inbox  *signals.Inbox
	socket *signals.Socket
}

// Publish makes the files and the socket say something, and first opens what is not open yet.
func (c *Endpoint) Publish(next unit.SignalResponse, d dir.Dir, watcher *signals.Watcher, receive signals.Receiver) (err error) {
	if c.inbox == nil {
		inbox, err := watcher.Watch(d.Signals())
		if err != nil {
			return err
		}
		c.inbox, c.files.Dir = inbox, d
	}
	if err := c.files.Write(next.Files); err != nil {
		return err
	}
	if c.socket == nil {
		c.socket, err = signals.Serve(d.Socket(), next, receive)
		if err != nil {
			return err
		}
	}
	c.Published = c.socket.Publish(next)
	return nil
}

// Serving reports whether the socket is open.
func (c *Endpoint) Serving() bool { return c.socket != nil }

// Written receives when there may be something to Read.
func (c *Endpoint) Written() <-chan struct{} {
	if c.inbox == nil {
		return nil
	}
	return c.inbox.Written()
}

// Read passes on every signal that has been written by now. The files stay until record has succeeded.
func (c *Endpoint) Read(handle func(unit.Said, lifecycle.Now) error, record func() error) error {
	if c.inbox == nil {
		return nil
	}
	return c.inbox.Take(func(signals []unit.Said) error {
		for _, said := range signals {
			_ = handle(said, lifecycle.ReadClocks()) // a file has no answer
		}
		return record()
	})
}

// Discard discards what a run wrote too late to be read.
func (c *Endpoint) Discard() {
	if c.inbox != nil {
		c.inbox.Clear()
	}
}

// Close stops serving. The files stay.
func (c *Endpoint) Close() {
	if c.inbox != nil {
		c.inbox.Close()
	}
	if c.socket != nil {
		c.socket.Close()
	}
	*c = Endpoint{}
}
