package feed

import (
	"context"

	"github.com/zero/zero/control/record"
	"github.com/zero/zero/control/state"
	"github.com/zero/zero/internal/loop"
	"github.com/zero/zero/schemas/link"
)

// openCertificates decrypts the keys in a node's network. An agent that serves no host names is given none.
func (e *Encoder) openCertificates(network *link.Network) (err error) {
	if network == nil {
		return nil
	}
	if e.Protocol < link.ProtocolCertificates {
		network.Certificates, network.Challenges = nil, nil
	}
	for host, certificate := range network.Certificates {
		if certificate == nil {
			continue
		}
		certificate.Key, err = e.Vault.Open(record.KeyIdentity(host), certificate.Key)
		if err != nil {
			return err
		}
	}
	return nil
}

// AwaitNetwork waits until the nodes that serve host names have put all that is committed in force, or the context ends.
// It counts those that have. It also waits for nodes that are away and not yet lost, as all are when control has just started.
func (all *Feeds) AwaitNetwork(ctx context.Context) (confirmed int) {
	changed := make(chan struct{}, 1)
	all.mutex.Lock()
	sequence := all.routes.Confirm()
	all.awaiting[changed] = true
	all.mutex.Unlock()
	defer func() {
		all.mutex.Lock()
		defer all.mutex.Unlock()
		delete(all.awaiting, changed)
	}()
	for {
		confirmed, missing := all.countConfirmed(sequence)
		if missing == 0 {
			return confirmed
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return confirmed
		}
	}
}

func (all *Feeds) countConfirmed(sequence uint64) (confirmed, missing int) {
	all.mutex.Lock()
	defer all.mutex.Unlock()
	for name, n := range state.Nodes.All(all.view) {
		switch f := all.byNode[name]; {
		case n.Protocol < link.ProtocolCertificates:
		case f != nil && f.applied >= sequence:
			confirmed++
		case !n.Lost():
			missing++
		}
	}
	return confirmed, missing
}

func (all *Feeds) wakeAwaiting() {
	for changed := range all.awaiting {
		loop.Wake(changed)
	}
}
