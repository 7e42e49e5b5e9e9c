package issuer

import (
	"strings"

	"github.com/miekg/dns"

	"github.com/zero/zero/control/certificates"
	"github.com/zero/zero/control/state"
)

// reply answers for the challenge name of a wildcard that needs an authority, and refuses every other.
// Nothing may be cached, since the next challenge has another answer.
func reply(v state.View, query *dns.Msg) *dns.Msg {
	m := new(dns.Msg).SetRcode(query, dns.RcodeRefused)
	m.Compress = true
	if options := query.IsEdns0(); options != nil {
		m.SetEdns0(dns.MinMsgSize, false)
		if options.Version() != 0 {
			m.Rcode = dns.RcodeBadVers
			return m
		}
	}
	if query.Opcode != dns.OpcodeQuery || len(query.Question) != 1 || query.Question[0].Qclass != dns.ClassINET {
		return m
	}
	question := query.Question[0]
	domain, isChallenge := strings.CutPrefix(strings.ToLower(question.Name), certificates.ChallengeLabel)
	c := state.Certificates.Get(v, "*."+strings.TrimSuffix(domain, "."))
	if !isChallenge || !certificates.NeedsAuthority(c) {
		return m
	}
	header := func(kind uint16) dns.RR_Header {
		return dns.RR_Header{Name: question.Name, Rrtype: kind, Class: dns.ClassINET} // resolvers check the name's case
	}
	servers := certificates.DelegationOf(v, c.Host).Servers
	soa := &dns.SOA{Hdr: header(dns.TypeSOA), Ns: servers[0], Mbox: "hostmaster." + domain, Serial: 1}
	m.Rcode, m.Authoritative = dns.RcodeSuccess, true
	switch answer := c.Challenge().Answer; {
	case question.Qtype == dns.TypeTXT && answer != "":
		m.Answer = []dns.RR{&dns.TXT{Hdr: header(dns.TypeTXT), Txt: []string{answer}}}
	case question.Qtype == dns.TypeNS:
		for _, server := range servers {
			m.Answer = append(m.Answer, &dns.NS{Hdr: header(dns.TypeNS), Ns: server})
		}
	case question.Qtype == dns.TypeSOA:
		m.Answer = []dns.RR{soa}
	default:
		m.Ns = []dns.RR{soa}
	}
	return m
}
