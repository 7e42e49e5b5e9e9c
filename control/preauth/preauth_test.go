package preauth

import (
	"net"
	"slices"
	"testing"
)

// caller is a listener that gives itself as the connection, and has bytes to read without end.
type caller struct {
	net.Conn
	from   byte
	closed bool
}

func (c *caller) Accept() (net.Conn, error)  { return c, nil }
func (c *caller) Addr() net.Addr             { return nil }
func (c *caller) RemoteAddr() net.Addr       { return &net.TCPAddr{IP: net.IPv4(192, 0, 2, c.from)} }
func (c *caller) Read(b []byte) (int, error) { return len(b), nil }
func (c *caller) Close() error               { c.closed = true; return nil }

func TestOneSourceCrowdsOutOnlyItself(t *testing.T) {
	for sent, fitting := range map[int]int{0: maxEntries - 1, 7 * entryBytes: maxEntries/8 - 1} {
		var l listener
		connect := func(from byte, bytes int) (*caller, net.Conn) {
			c := &caller{from: from}
			l.Listener = c
			conn, _ := l.Accept()
			_, _ = conn.Read(make([]byte, bytes))
			return c, conn
		}
		calm, _ := connect(1, 0)
		for range maxEntries { // those that have gone do not count
			_, conn := connect(1, sent)
			conn.Close()
		}
		var crowd []*caller
		for range fitting + 100 {
			c, _ := connect(2, sent)
			crowd = append(crowd, c)
		}
		if open := len(slices.DeleteFunc(crowd, func(c *caller) bool { return c.closed })); calm.closed || open != fitting {
			t.Errorf("of those that sent %d bytes, %d are open, and the other source's is closed: %t", sent, open, calm.closed)
		}
	}
}
