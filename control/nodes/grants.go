package nodes

import (
	"slices"

	"github.com/zero/zero/control/grants"
	"github.com/zero/zero/schemas/link"
)

// addGrantKeys completes the ends of grants in a node's network. The node's view keeps its policies, so those are copied.
func (h *Hub) addGrantKeys(network *link.Network) {
	if network == nil {
		return
	}
	for i, served := range network.Grants {
		network.Grants[i].Seed = grants.Seed(h.vault, served.GrantEnd)
	}
	for pod, policy := range network.Policies {
		if policy == nil || len(policy.Grants) == 0 {
			continue
		}
		keyed := *policy
		keyed.Grants = slices.Clone(policy.Grants)
		for i, called := range keyed.Grants {
			keyed.Grants[i].Seed = grants.Seed(h.vault, called.GrantEnd)
		}
		network.Policies[pod] = &keyed
	}
}
