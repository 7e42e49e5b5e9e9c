package routes

import (
	"context"
	"fmt"
	"net/netip"
	"slices"

	"github.com/zero/zero/network/hold"
	"github.com/zero/zero/network/nft"
	"github.com/zero/zero/network/podnet"
	"github.com/zero/zero/schemas/spec"
)

func (m *model) holder() netip.AddrPort {
	return netip.AddrPortFrom(podnet.Gateway(m.config.Firewall.Subnet), hold.Port)
}

// holdCallers sends the TCP frontends of a service that wakes to the keeper while they have no unit, and gives what the keeper must know.
func (m *model) holdCallers(id string, rules *nft.Service) *hold.Service {
	if rules == nil || !m.services[id].Wakes {
		return nil
	}
	held := new(hold.Service)
	for frontend, targets := range rules.Frontends {
		if frontend.Port.Protocol != spec.TCP {
			continue
		}
		units := slices.SortedFunc(slices.Values(targets.Balanced[:min(len(targets.Balanced), hold.MaxTargets)]), netip.AddrPort.Compare)
		held.Frontends = append(held.Frontends, hold.Frontend{Address: frontend.Address, Port: frontend.Port.Number, Targets: units})
		if len(units) == 0 {
			rules.Frontends[frontend] = nft.Targets{Balanced: []netip.AddrPort{m.holder()}}
		}
	}
	slices.SortFunc(held.Frontends, func(a, b hold.Frontend) int {
		return netip.AddrPortFrom(a.Address, a.Port).Compare(netip.AddrPortFrom(b.Address, b.Port))
	})
	return held
}

func (r *Routes) applyHolds(ctx context.Context, change hold.State) error {
	if !change.Snapshot && len(change.Services) == 0 {
		return nil
	}
	change.Version, change.Own = hold.Version, r.gateway
	// The keeper of an earlier release refuses even an empty state, and has nothing to forget.
	if err := r.config.Keeper.ApplyHolds(ctx, change); err != nil && len(change.Services) > 0 {
		return fmt.Errorf("holding connections for services that sleep: %w", err)
	}
	return nil
}
