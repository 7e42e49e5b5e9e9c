package routing

import (
	"github.com/zero/zero/control/db"
	"github.com/zero/zero/control/record"
	"github.com/zero/zero/control/state"
	"github.com/zero/zero/schemas/link"
)

// updateCertificates notes them for every node, since any node may be asked for any host name.
func (t *Table) updateCertificates(changes db.Changes) {
	for _, change := range state.Certificates.Changes(changes) {
		before, after := change.Old, change.New
		for _, v := range t.views {
			if before.Served() != after.Served() {
				note(v, &v.news.certificates, change.Key)
			}
			if before.Challenge() != after.Challenge() {
				v.noteChallenge(before.Challenge().Token, nil)
				v.noteChallenge(after.Challenge().Token, new(after.Challenge().Answer))
			}
		}
	}
}

func (v *View) noteChallenge(token string, answer *string) {
	if token == "" {
		return
	}
	if v.news.challenges == nil {
		v.news.challenges = map[string]*string{}
	}
	v.news.challenges[token] = answer
	v.wake()
}

// tellCertificates leaves each key as it is sealed, for the session to open.
func (v *View) tellCertificates(m *link.Network, news unsent) {
	m.Certificates, m.Challenges = map[string]*link.Certificate{}, news.challenges
	if !news.snapshot {
		for host := range news.certificates {
			m.Certificates[host] = sealed(state.Certificates.Get(v.table.state, host).Served())
		}
		return
	}
	m.Challenges = map[string]*string{}
	for host, c := range state.Certificates.All(v.table.state) {
		if served := c.Served(); served != nil {
			m.Certificates[host] = sealed(served)
		}
		if challenge := c.Challenge(); challenge.Token != "" {
			m.Challenges[challenge.Token] = &challenge.Answer
		}
	}
}

func sealed(pair *record.KeyPair) *link.Certificate {
	if pair == nil {
		return nil
	}
	return &link.Certificate{Chain: []byte(pair.Chain), Key: pair.SealedKey}
}

// Confirm has every node sent a message, and gives a sequence that a node reports only once it has all that the table has now.
func (t *Table) Confirm() uint64 {
	for _, v := range t.views {
		v.noteSequence()
	}
	return t.sequence
}
