package api

import "testing"

func TestARoleIncludesTheWeakerOnesInItsNamespaceAlone(t *testing.T) {
	team := Identity{Roles: []NamespaceRole{{Viewer, "shop"}, {Operator, "shop"}, {Deployer, "games"}}}
	admin := Identity{Roles: []NamespaceRole{{Role: Admin}}}
	odd := Identity{Roles: []NamespaceRole{{"owner", "shop"}, {Role: Deployer}}}
	for _, c := range []struct {
		who       Identity
		role      Role
		namespace string
		want      bool
	}{
		{team, Viewer, "shop", true}, {team, Operator, "shop", true}, {team, Deployer, "shop", false},
		{team, Viewer, "games", true}, {team, Deployer, "games", true}, {team, Admin, "games", false},
		{team, Viewer, "other", false}, {team, Viewer, "", false}, {team, "", "shop", false},
		{admin, Deployer, "shop", true}, {admin, Admin, "", true}, {admin, "owner", "shop", false},
		{odd, Viewer, "shop", false}, {odd, Viewer, "", false}, {Identity{}, Viewer, "shop", false},
	} {
		if got := c.who.Has(c.role, c.namespace); got != c.want {
			t.Errorf("%v has %q in %q: got %t", c.who.Roles, c.role, c.namespace, got)
		}
	}
}
