package client

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/zero/zero/internal/loop"
)

const (
	dialTimeout = 10 * time.Second
	redialPause = 200 * time.Millisecond
	// quietAfter is how long the active process may send nothing before the others are asked whether they have taken over.
	// It is longer than control leaves a node's session silent.
	quietAfter = 4 * time.Second
)

// finder connects to whichever of control's addresses is the active one's. Only that one completes
// a handshake: a standby does not listen, and a process that hangs does not answer.
type finder struct {
	transport *http.Transport
	lastRead  atomic.Pointer[time.Time]

	mutex     sync.Mutex
	addresses []string
	active    string
	epoch     int64
	conns     map[*trackedConn]bool
	watching  bool
}

// trackedConn tells its finder that the other end is alive.
type trackedConn struct {
	net.Conn
	finder  *finder
	address string
	// epoch is that of the process, as its certificate says. Two addresses can lead to one.
	epoch int64
}

func (c *trackedConn) Read(buffer []byte) (int, error) {
	n, err := c.Conn.Read(buffer)
	if n > 0 {
		c.finder.lastRead.Store(new(time.Now()))
	}
	return n, err
}

func (c *trackedConn) Close() error {
	c.finder.mutex.Lock()
	delete(c.finder.conns, c)
	c.finder.mutex.Unlock()
	return c.Conn.Close()
}

// AlsoAt sets the URLs of control's other processes. Calls go to whichever is active.
func (c *Client) AlsoAt(urls []string) {
	var addresses []string
	for _, text := range append([]string{c.url}, urls...) {
		if parsed, err := url.Parse(text); err == nil && parsed.Scheme == "https" {
			address := parsed.Host
			if parsed.Port() == "" {
				address = net.JoinHostPort(parsed.Hostname(), "443")
			}
			if !slices.Contains(addresses, address) {
				addresses = append(addresses, address)
			}
		}
	}
	f := &c.finder
	f.mutex.Lock()
	defer f.mutex.Unlock()
	f.addresses = addresses
	f.startWatching()
}

// URLs lists where the client looks for control.
func (c *Client) URLs() (urls []string) {
	for _, address := range c.finder.known() {
		urls = append(urls, "https://"+address)
	}
	return urls
}

func (f *finder) known() []string {
	f.mutex.Lock()
	defer f.mutex.Unlock()
	return f.addresses
}

// dial waits out a change of the active process, if there is another to change to.
func (f *finder) dial(ctx context.Context, _, _ string) (net.Conn, error) {
	addresses := f.known()
	if len(addresses) == 0 {
		return nil, errors.New("that is not a URL")
	}
	conn, err := f.race(ctx, addresses, len(addresses) > 1, dialTimeout)
	if err != nil {
		return nil, err
	}
	return conn, nil
}

// race gives the first connection that any of the addresses accepts.
func (f *finder) race(ctx context.Context, addresses []string, retry bool, limit time.Duration) (*tls.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	var winner atomic.Pointer[tls.Conn]
	var racers sync.WaitGroup
	failures := make([]error, len(addresses))
	for i, address := range addresses {
		racers.Go(func() {
			for {
				conn, err := f.connect(ctx, address)
				if err == nil {
					cancel()
					if !winner.CompareAndSwap(nil, conn) {
						conn.Close()
					}
					return
				}
				if failures[i] == nil || ctx.Err() == nil {
					failures[i] = err
				}
				if _, untrusted := errors.AsType[*tls.CertificateVerificationError](err); untrusted || !retry ||
					!loop.Sleep(ctx, redialPause) {
					return
				}
			}
		})
	}
	racers.Wait()
	conn := winner.Load()
	if conn == nil {
		return nil, errors.Join(failures...)
	}
	f.adopt(conn.NetConn().(*trackedConn))
	return conn, nil
}

func (f *finder) connect(ctx context.Context, address string) (*tls.Conn, error) {
	raw, err := f.transport.DialContext(ctx, "tcp", address)
	if err != nil {
		return nil, err
	}
	config := f.transport.TLSClientConfig.Clone()
	config.ServerName, _, _ = net.SplitHostPort(address)
	found := &trackedConn{Conn: raw, finder: f, address: address}
	conn := tls.Client(found, config)
	if err := conn.HandshakeContext(ctx); err != nil {
		raw.Close()
		return nil, err
	}
	found.epoch, _ = strconv.ParseInt(conn.ConnectionState().PeerCertificates[0].Subject.SerialNumber, 10, 64)
	return conn, nil
}

// adopt takes a connection as proof of which process is active, and cuts those to an earlier one, where calls may be stuck.
func (f *finder) adopt(conn *trackedConn) {
	f.mutex.Lock()
	defer f.mutex.Unlock()
	if conn.epoch > f.epoch {
		for other := range f.conns {
			_ = other.Conn.Close()
		}
		clear(f.conns)
	}
	f.active, f.epoch, f.conns[conn] = conn.address, conn.epoch, true
	f.startWatching()
}

func (f *finder) startWatching() {
	if !f.watching && len(f.conns) > 0 && len(f.addresses) > 1 {
		f.watching = true
		go f.watch()
	}
}

// watch looks for a new active process while the last one is quiet. It ends with the last connection.
func (f *finder) watch() {
	for {
		time.Sleep(max(2*redialPause, quietAfter-time.Since(*f.lastRead.Load())))
		f.mutex.Lock()
		f.watching = len(f.conns) > 0
		watching, others := f.watching, slices.DeleteFunc(slices.Clone(f.addresses), func(address string) bool {
			return address == f.active
		})
		f.mutex.Unlock()
		if !watching {
			return
		}
		if time.Since(*f.lastRead.Load()) >= quietAfter {
			if conn, err := f.race(context.Background(), others, false, time.Second); err == nil {
				conn.Close()
			}
		}
	}
}
