package dns

import (
	"cmp"
	"context"
	"net"
	"net/netip"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/miekg/dns"

	"github.com/zero/zero/internal/loop"
	"github.com/zero/zero/internal/sockets"
	"github.com/zero/zero/network/egress"
	"github.com/zero/zero/schemas/link"
)

const (
	// A unit's address changes with its pod, and a workload's when it is deleted and made again.
	ttlSeconds      = 1
	maxUDPBytes     = 1232
	upstreamTimeout = 2 * time.Second
	denialRetention = 10 * time.Minute
)

func (s *Server) serve(w dns.ResponseWriter, query *dns.Msg) {
	_, overTCP := w.RemoteAddr().(*net.TCPAddr)
	reply := s.answer(sockets.IP(w.RemoteAddr()), query, overTCP)
	reply.Id, reply.RecursionAvailable = query.Id, true
	reply.Extra = slices.DeleteFunc(reply.Extra, func(recordDenial dns.RR) bool { return recordDenial.Header().Rrtype == dns.TypeOPT })
	size := dns.MinMsgSize
	if options := query.IsEdns0(); options != nil {
		size = min(int(options.UDPSize()), maxUDPBytes)
		reply.SetEdns0(maxUDPBytes, options.Do())
	}
	if overTCP {
		size = dns.MaxMsgSize
	}
	// Truncate keeps the records that fit, which is all that musl before 1.2.4 ever sees.
	reply.Truncate(size)
	if w.WriteMsg(reply) != nil {
		w.Close()
	}
}

func (s *Server) answer(from netip.Addr, query *dns.Msg, overTCP bool) *dns.Msg {
	reply := new(dns.Msg)
	if query.Opcode != dns.OpcodeQuery || len(query.Question) != 1 || query.Question[0].Qclass != dns.ClassINET {
		return reply.SetRcode(query, dns.RcodeNotImplemented)
	}
	question := query.Question[0]
	name := strings.ToLower(strings.TrimSuffix(question.Name, "."))

	s.mutex.RLock()
	pod, caller, state := s.state.Pods[from], s.clients[from], s.state
	if pod == nil || !caller.queries.Allow() {
		s.mutex.RUnlock()
		return reply.SetRcode(query, dns.RcodeRefused)
	}
	address, result, public := state.find(from, name)
	s.mutex.RUnlock()
	if result == found && question.Qtype == dns.TypeA {
		address = cmp.Or(s.awaitUnit(from, name, caller), address)
	}

	switch isHost := egress.Covers(pod.Hosts, name); {
	case result == found:
		// Other types get an empty answer: NXDOMAIN for AAAA would make musl drop the A.
		reply.SetReply(query).Authoritative = true
		if question.Qtype == dns.TypeA || question.Qtype == dns.TypeANY {
			header := dns.RR_Header{Name: question.Name, Rrtype: dns.TypeA, Class: dns.ClassINET, Ttl: ttlSeconds}
			reply.Answer = []dns.RR{&dns.A{Hdr: header, A: address.AsSlice()}}
		}
		return reply
	case public && (pod.Outside || isHost):
		if !tryAcquire(caller.forwards) {
			return reply.SetRcode(query, dns.RcodeRefused)
		}
		defer func() { <-caller.forwards }()
		if isHost {
			return s.answerHost(from, pod, name, state.upstreams(&s.system), query, overTCP)
		}
		return forward(state.upstreams(&s.system), query, overTCP)
	case result == unknown && question.Qtype == dns.TypeA:
		s.recordDenial(caller, name)
	}
	// Not REFUSED, at which musl waits and asks again.
	return reply.SetRcode(query, dns.RcodeNameError)
}

func forward(upstreams []netip.AddrPort, query *dns.Msg, overTCP bool) *dns.Msg {
	question, options := query.Question[0], query.IsEdns0()
	ask := new(dns.Msg).SetQuestion(question.Name, question.Qtype).SetEdns0(maxUDPBytes, options != nil && options.Do())
	ask.CheckingDisabled = query.CheckingDisabled
	for _, upstream := range upstreams {
		reply, _, err := (&dns.Client{Timeout: upstreamTimeout}).Exchange(ask, upstream.String())
		// An upstream may cut an answer to nothing, so it is fetched whole even for a client that cannot follow.
		if reply != nil && reply.Truncated {
			whole, _, tcpErr := (&dns.Client{Net: "tcp", Timeout: upstreamTimeout}).Exchange(ask, upstream.String())
			if tcpErr == nil || overTCP {
				reply, err = whole, tcpErr
			}
		}
		if err == nil && (reply.Rcode == dns.RcodeSuccess || reply.Rcode == dns.RcodeNameError) {
			return reply
		}
	}
	return new(dns.Msg).SetRcode(query, dns.RcodeServerFailure)
}

// systemResolvers follows a resolv.conf.
type systemResolvers struct {
	path    string
	mutex   sync.Mutex
	changed time.Time
	servers []netip.AddrPort
}

func (r *systemResolvers) list() []netip.AddrPort {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	if info, err := os.Stat(r.path); err == nil && !info.ModTime().Equal(r.changed) {
		if config, err := dns.ClientConfigFromFile(r.path); err == nil {
			r.changed, r.servers = info.ModTime(), nil
			for _, server := range config.Servers {
				if address, err := netip.ParseAddr(server); err == nil {
					r.servers = append(r.servers, netip.AddrPortFrom(address, 53))
				}
			}
		}
	}
	return slices.Clone(r.servers)
}

// recordDenial keeps a pod's most recently refused names.
func (s *Server) recordDenial(caller *client, name string) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	denial := link.Denial{Name: name}
	if i := slices.IndexFunc(caller.denials, func(r link.Denial) bool { return r.Name == name }); i >= 0 {
		denial = caller.denials[i]
		caller.denials = slices.Delete(caller.denials, i, i+1)
	}
	denial.Count++
	caller.denials = slices.Insert(caller.denials[:min(len(caller.denials), maxDenials-1)], 0, denial)
	s.unreported[caller] = true
	loop.Wake(s.denied)
	if caller.expiry == nil {
		caller.expiry = time.AfterFunc(denialRetention, func() { s.expireDenials(caller) })
	}
}

func (s *Server) expireDenials(caller *client) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	caller.denials, caller.expiry = nil, nil
	s.unreported[caller] = true
	loop.Wake(s.denied)
}

// Denials waits until names have been refused since the last call, and gives all the recent ones of those pods, by id.
func (s *Server) Denials(ctx context.Context) (map[string][]link.Denial, error) {
	select {
	case <-ctx.Done():
		return nil, ctx.Err()
	case <-s.denied:
	}
	s.mutex.Lock()
	defer s.mutex.Unlock()
	denials := map[string][]link.Denial{}
	for caller := range s.unreported {
		denials[caller.id] = slices.Clone(caller.denials)
	}
	clear(s.unreported)
	return denials, nil
}
