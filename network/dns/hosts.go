package dns

import (
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/miekg/dns"

	"github.com/zero/zero/network/egress"
)

// What is taken of an upstream's answer for a host.
const (
	maxAliases   = 16
	maxAddresses = 64
)

// answerHost answers for a name that a pod's hosts cover. The firewall has its addresses before the pod does.
func (s *Server) answerHost(from netip.Addr, pod *Pod, name string, upstreams []netip.AddrPort, query *dns.Msg, overTCP bool) *dns.Msg {
	question, reply := query.Question[0], new(dns.Msg).SetReply(query)
	switch question.Qtype {
	case dns.TypeA:
	case dns.TypeAAAA: // pods have no IPv6
		return reply
	default:
		return forward(upstreams, query, overTCP)
	}
	answer := forward(upstreams, query, overTCP)
	found, ttl := addressesOf(question.Name, answer.Answer)
	if answer.Rcode != dns.RcodeSuccess || len(found) == 0 {
		reply.Rcode, reply.Truncated = answer.Rcode, answer.Truncated
		return reply
	}
	if err := s.Egress.Open(from, pod.ID, name, found); err != nil {
		return reply.SetRcode(query, dns.RcodeServerFailure)
	}
	// The chain is left out, since the pod may not look its other names up.
	for _, address := range found {
		header := dns.RR_Header{Name: question.Name, Rrtype: dns.TypeA, Class: dns.ClassINET, Ttl: ttl}
		reply.Answer = append(reply.Answer, &dns.A{Hdr: header, A: address.AsSlice()})
	}
	return reply
}

// addressesOf follows a name's aliases through an answer, and gives the addresses at their end with the shortest time to live on the way.
// A record of any other name counts for nothing.
func addressesOf(name string, records []dns.RR) (found []netip.Addr, ttl uint32) {
	ttl = uint32(egress.MaxTTL / time.Second)
	for range maxAliases + 1 {
		next := ""
		for _, record := range records {
			if record.Header().Class != dns.ClassINET || !strings.EqualFold(record.Header().Name, name) {
				continue
			}
			switch record := record.(type) {
			case *dns.CNAME:
				next, ttl = record.Target, min(ttl, record.Hdr.Ttl)
			case *dns.A:
				address, ok := netip.AddrFromSlice(record.A.To4())
				if ok && len(found) < maxAddresses && !slices.Contains(found, address) {
					found, ttl = append(found, address), min(ttl, record.Hdr.Ttl)
				}
			}
		}
		if len(found) > 0 || next == "" {
			break
		}
		name = next
	}
	return found, ttl
}
