package sockets

import (
	"net"
	"net/netip"
	"slices"
	"sync"
)

// Preauth holds the connections that have yet to show a credential. Anyone can open those, so a full
// set refuses nobody: it drops the oldest connection of the source that has the most.
type Preauth struct {
	mutex   sync.Mutex
	sources map[netip.Prefix][]net.Conn
	size    int
}

// Add adds a connection, and keeps at most limit. The function that it returns may be called more than once.
func (l *Preauth) Add(conn net.Conn, limit int) (remove func()) {
	from := IP(conn.RemoteAddr())
	source, _ := from.Prefix(min(from.BitLen(), 64)) // one IPv6 machine has a whole /64
	l.mutex.Lock()
	defer l.mutex.Unlock()
	if l.sources == nil {
		l.sources = map[netip.Prefix][]net.Conn{}
	}
	if l.size >= limit {
		var fullest netip.Prefix
		most := 0
		for other, conns := range l.sources {
			if len(conns) > most {
				fullest, most = other, len(conns)
			}
		}
		oldest := l.sources[fullest][0]
		l.remove(fullest, oldest)
		oldest.Close()
	}
	l.sources[source] = append(l.sources[source], conn)
	l.size++
	return func() {
		l.mutex.Lock()
		defer l.mutex.Unlock()
		l.remove(source, conn)
	}
}

func (l *Preauth) remove(source netip.Prefix, conn net.Conn) {
	if i := slices.Index(l.sources[source], conn); i >= 0 {
		l.size--
		l.sources[source] = slices.Delete(l.sources[source], i, i+1)
		if len(l.sources[source]) == 0 {
			delete(l.sources, source)
		}
	}
}
