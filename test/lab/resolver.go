package lab

import (
	"net"
	"slices"
	"strings"
	"sync"

	"github.com/miekg/dns"

	"github.com/zero/zero/internal/must"
	"github.com/zero/zero/test/lab/sealed"
)

// Resolver stands for the one that a node's resolv.conf names.
type Resolver struct {
	mu    sync.Mutex
	asked []string
}

// ServeNames answers over UDP on port 53 of an address of a host. Each name has the records, as a zone file has them, of its whole answer.
func ServeNames(t T, host *sealed.Host, address string, answers map[string][]string) *Resolver {
	t.Helper()
	r := new(Resolver)
	var packets net.PacketConn
	must.Do(t, host.InNetwork(func() (err error) {
		packets, err = net.ListenPacket("udp4", address+":53")
		return err
	}))
	answer := func(w dns.ResponseWriter, query *dns.Msg) {
		question, reply := query.Question[0], new(dns.Msg).SetReply(query)
		name := strings.ToLower(strings.TrimSuffix(question.Name, "."))
		r.mu.Lock()
		r.asked = append(r.asked, dns.TypeToString[question.Qtype]+" "+name)
		r.mu.Unlock()
		if answers[name] == nil {
			reply.Rcode = dns.RcodeNameError
		}
		for _, record := range answers[name] {
			reply.Answer = append(reply.Answer, must.Get(dns.NewRR(record)))
		}
		_ = w.WriteMsg(reply) // the asker fails the test
	}
	go func() { _ = dns.ActivateAndServe(nil, packets, dns.HandlerFunc(answer)) }() // it ends when the socket is closed
	t.Cleanup(func() { packets.Close() })
	return r
}

// Asked lists the questions so far, each once and in order, as in "A example.com".
func (r *Resolver) Asked() []string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Compact(slices.Sorted(slices.Values(r.asked)))
}

// UseResolver is a script that gives the host which runs it a resolv.conf of its own.
func UseResolver(address string) string {
	return "echo nameserver " + address + ` >/run/resolv.lab; target=$(readlink -m /etc/resolv.conf)
		case $target in /run/*) mkdir -p "${target%/*}"; touch "$target";; esac; mount --bind /run/resolv.lab "$target"`
}
