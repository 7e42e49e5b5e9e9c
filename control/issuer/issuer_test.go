package issuer

import (
	"testing"
	"time"

	"github.com/miekg/dns"

	"github.com/zero/zero/control/certificates"
	"github.com/zero/zero/control/record"
	"github.com/zero/zero/control/state"
	"github.com/zero/zero/internal/must"
)

func addWildcard(tx *state.Tx, host string, order *record.Order, due time.Duration) {
	state.Certificates.Put(tx, host, &record.Certificate{Host: host, Namespace: "default", Order: order})
	state.CertificateTasks.Put(tx, host, state.CertificateTask{Since: tx.Now.Add(due), Order: true})
}

func TestTheOldestTaskComesFirstUnlessTheAccountHasOrderedEnough(t *testing.T) {
	tx := state.NewTx(time.Now(), state.RandomID)
	addWildcard(tx, "*.a.example.com", nil, -time.Minute)
	addWildcard(tx, "*.b.example.com", nil, -time.Hour)
	addWildcard(tx, "*.c.example.com", new(record.Order), 0)
	expect := func(want string, running map[string]bool) time.Time {
		t.Helper()
		got, wake := nextTask(tx.View, running)
		if got != want {
			t.Fatalf("got %q, want %q", got, want)
		}
		return wake
	}
	expect("*.b.example.com", nil)
	expect("*.a.example.com", map[string]bool{"b.example.com": true})
	account := new(record.Account)
	for range 300 {
		certificates.CountOrder(account, tx.Now)
	}
	state.Accounts.Put(tx, state.AccountKey(tx.ACME()), account)
	expect("*.c.example.com", nil)
	if wake := expect("", map[string]bool{"c.example.com": true}); wake.Sub(tx.Now) != 3*time.Hour {
		t.Fatalf("it looks again at %v", wake)
	}
}

func FuzzReply(f *testing.F) {
	tx := state.NewTx(time.Now(), state.RandomID)
	addWildcard(tx, "*.box.example.com", &record.Order{Challenge: record.Challenge{Answer: "answer"}}, 0)
	for _, name := range []string{"_acme-challenge.box.example.com.", "_acme-challenge.", "."} {
		for _, kind := range []uint16{dns.TypeTXT, dns.TypeNS, dns.TypeANY, dns.TypeAXFR} {
			f.Add(must.Get(new(dns.Msg).SetQuestion(name, kind).SetEdns0(4096, true).Pack()))
		}
	}
	f.Fuzz(func(t *testing.T, packet []byte) {
		query := new(dns.Msg)
		if query.Unpack(packet) != nil {
			return
		}
		answer := reply(tx.View, query)
		if packed, err := answer.Pack(); err == nil && len(packed) > dns.MinMsgSize {
			t.Errorf("the answer has %d bytes", len(packed))
		}
		if len(answer.Answer)+len(answer.Ns) > 0 && dns.CanonicalName(query.Question[0].Name) != "_acme-challenge.box.example.com." {
			t.Errorf("it has answered %v", query.Question)
		}
	})
}
