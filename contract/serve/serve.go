// Package serve is the live end of one contract directory: its files, its inbox and its socket. It needs no privilege.
package serve

import (
	"github.com/zero/zero/contract/dir"
	"github.com/zero/zero/contract/life"
	"github.com/zero/zero/contract/signals"
	"github.com/zero/zero/schemas/unit"
)

// Contract is served from its first Show until Close. One goroutine uses it.
type Contract struct {
	// Shown is what the files and the socket say.
	Shown unit.SignalResponse

	files  dir.Writer
	inbox  *signals.Inbox
	socket *signals.Socket
}

// Show makes the files and the socket say something, and first opens what is not open yet.
func (c *Contract) Show(next unit.SignalResponse, d dir.Dir, watcher *signals.Watcher, receive signals.Receiver) (err error) {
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
	c.Shown = c.socket.Show(next)
	return nil
}

// Serving reports whether the socket is open.
func (c *Contract) Serving() bool { return c.socket != nil }

// Written receives when there may be something to Read.
func (c *Contract) Written() <-chan struct{} {
	if c.inbox == nil {
		return nil
	}
	return c.inbox.Written()
}

// Read passes on every signal that has been written by now. The files stay until record has succeeded.
func (c *Contract) Read(hear func(unit.Said, life.Now) error, record func() error) error {
	if c.inbox == nil {
		return nil
	}
	return c.inbox.Take(func(heard []unit.Said) error {
		for _, said := range heard {
			_ = hear(said, life.Present()) // a file has no answer
		}
		return record()
	})
}

// Drop discards what a run wrote too late to be read.
func (c *Contract) Drop() {
	if c.inbox != nil {
		c.inbox.Clear()
	}
}

// Close stops serving. The files stay.
func (c *Contract) Close() {
	if c.inbox != nil {
		c.inbox.Close()
	}
	if c.socket != nil {
		c.socket.Close()
	}
	*c = Contract{}
}
