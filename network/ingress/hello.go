package ingress

import (
	"crypto/tls"
	"strings"
	"time"

	"github.com/zero/zero/internal/loop"
)

// helloWait is how long a ClientHello counts as a held request, which is time enough for it to be reported.
const helloWait = 500 * time.Millisecond

// handleHello gives a handshake its certificate. It also wakes what the host name leads to, so that a pod starts during the handshake.
func (p *Proxy) handleHello(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
	certificate, err := p.table.certificate(hello)
	name := strings.ToLower(hello.ServerName)
	if r := p.table.onlyRoute(name); certificate != nil && r != nil && r.TLS && r.service.watched.Load() {
		if p.table.allows(peerOf(hello.Conn.RemoteAddr().String()), r, true) {
			p.wakeEarly(r, name)
		}
	}
	return certificate, err
}

func (p *Proxy) wakeEarly(r *route, host string) {
	s, key, now := r.service, "", time.Now()
	if r.PerUnit {
		key, _, _ = strings.Cut(host, ".")
	}
	if !s.wouldHold(r.Port, key, now) {
		return
	}
	// Handshakes leave at least half of the service's room to requests.
	named, refused := s.admit(key, p.config.Limits.ServiceRequests/2, now)
	if refused != nil {
		return
	}
	s.countHeld(named, +1)
	loop.Wake(p.holding)
	time.AfterFunc(helloWait, func() {
		s.countHeld(named, -1)
		s.leave(named, time.Now())
	})
}

func (s *service) wouldHold(port, key string, now time.Time) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.mayHold(key) && s.choose(port, key, now) == nil
}
