package compose

import (
	"cmp"
	"net/netip"
	"slices"
	"strings"

	"github.com/zero/zero/schemas/spec"
	"github.com/zero/zero/schemas/strict"
)

// connects lets a service reach what its networks let it reach, under the same names.
func (c *converter) connects(s *service) {
	switch s.NetworkMode {
	case "", "none", "bridge", "default":
	case "host":
		c.refuse(s.key("network_mode"), "no pod is on the host's network; remove it, and publish the ports that the service listens on")
	default:
		c.refuse(s.key("network_mode"),
			"only the containers of one pod share a network; remove it, and put both in one spec's pod.containers")
	}
	// Replicas keep host names of their own, and reach each other by the service's name.
	if own := c.namesOf(s, s); s.GetScale() == 1 {
		s.pod.Hostnames = own
	} else if s.Hostname != "" {
		s.pod.Hostnames = own[:1]
	}
	meanings := map[string]*service{}
	for _, name := range c.project.ServiceNames() {
		peer := c.service(name)
		if !reaches(s, peer) {
			continue
		}
		connect := spec.Connect{Workload: peer.workload.Name}
		for _, name := range c.namesOf(peer, s) {
			if other := meanings[name]; other != nil {
				c.refuse(peer.key("networks"), "%s is a name of both %s and %s, and a name leads to one workload; "+
					"rename one, or make them replicas of one service", name, other.Name, peer.Name)
			}
			meanings[name] = peer
			if name != connect.Workload {
				connect.As = append(connect.As, name)
			}
		}
		s.pod.Connects = append(s.pod.Connects, connect)
	}
	if slices.ContainsFunc(c.services, func(other *service) bool { return reaches(other, s) }) {
		s.listen(int(spec.AnyPort), string(spec.TCP), "")
		s.listen(int(spec.AnyPort), string(spec.UDP), "")
	}
	if c.reachesOutside(s) {
		s.pod.Connects = append(s.pod.Connects, spec.Connect{Internet: true})
		c.note("", "Services reach the internet, but not the node or private addresses; for a LAN, add a cidr to pod.connects")
	}
	c.outsideNames(s)
}

// reaches reports whether two services share a network, or the first has a link to the second on Docker's own bridge.
// A single replica needs no rule to reach itself.
func reaches(from, to *service) bool {
	if from == to && from.GetScale() == 1 {
		return false
	}
	return len(sharedNetworks(from, to)) > 0 || from.onBridge() && to.onBridge() && len(linkNames(from, to)) > 0
}

func (s *service) onBridge() bool { return s.NetworkMode == "bridge" || s.NetworkMode == "default" }

func (c *converter) reachesOutside(s *service) bool {
	return s.onBridge() || slices.ContainsFunc(sortedKeys(s.Networks), func(name string) bool { return !c.project.Networks[name].Internal })
}

func sharedNetworks(a, b *service) []string {
	return slices.DeleteFunc(sortedKeys(a.Networks), func(name string) bool {
		_, shared := b.Networks[name]
		return !shared
	})
}

func linkNames(from, to *service) (names []string) {
	for _, text := range from.Links {
		if target, alias, _ := strings.Cut(text, ":"); target == to.Name {
			names = append(names, cmp.Or(alias, target))
		}
	}
	return names
}

// namesOf lists, in lower case, the names under which a caller resolves a service. Its host name comes first.
func (c *converter) namesOf(s, caller *service) (names []string) {
	add := func(key string, candidates ...string) {
		for _, name := range candidates {
			name = strings.ToLower(name)
			if name == "" || slices.Contains(names, name) {
				continue
			}
			if err := spec.CheckAlias(name); err != nil {
				c.refuse(key, "%v", err)
			}
			names = append(names, name)
		}
	}
	add(s.key("hostname"), s.Hostname)
	add(strict.Key("services", s.Name), s.Name)
	add(s.key("container_name"), s.ContainerName)
	for _, name := range sharedNetworks(s, caller) {
		if network := s.Networks[name]; network != nil {
			add(strict.Key(s.key("networks"), name)+".aliases", network.Aliases...)
		}
	}
	add(caller.key("links"), linkNames(caller, s)...)
	return names
}

// outsideNames covers the keys by which a service would find what is not in the project.
func (c *converter) outsideNames(s *service) {
	for _, name := range sortedKeys(s.Networks) {
		if c.project.Networks[name].External {
			c.note(strict.Key("networks", name)+".external", "joins this project's services alone; "+
				"to let in another namespace's workload, such as a proxy, name it in a port's from, and this one in its connects")
		}
	}
	for _, server := range s.DNS {
		if address, _ := netip.ParseAddr(server); address.IsGlobalUnicast() && !address.IsPrivate() {
			c.note(s.key("dns"), "has no effect here: public names go to the node's resolvers")
		} else {
			c.refuse(s.key("dns"), "a pod asks the node's resolvers; remove it, and list this one in the node's /etc/resolv.conf")
		}
	}
}

// extraHosts refuses the names of an address. Many files name the host's in case someone needs it,
// so that is refused only where it is used.
func (c *converter) extraHosts(s *service) {
	key := s.key("extra_hosts")
	for _, name := range sortedKeys(s.ExtraHosts) {
		switch {
		case !slices.Contains(s.ExtraHosts[name], "host-gateway"):
			c.refuse(key, "Zero cannot give the name %s to an address; use the address, and add a cidr to pod.connects if it is private",
				name)
		case c.mentions(s, name):
			c.refuse(key, "the service uses %s, and no pod reaches a service of its node; run that in Zero too, "+
				"or on another machine with a cidr in pod.connects", name)
		default:
			c.note(key, "has no effect here: no pod reaches a service of its node, and no variable, argument or file uses %s", name)
		}
	}
}

func (c *converter) mentions(s *service, word string) bool {
	texts := slices.Concat(s.Entrypoint, s.Command)
	for name, value := range s.Environment {
		if value != nil && !strings.EqualFold(name, "NO_PROXY") { // which lists names, and dials none
			texts = append(texts, *value)
		}
	}
	for _, set := range s.pod.Files {
		for _, file := range set {
			texts = append(texts, *cmp.Or(file.Text, new(string(c.Secrets[file.Secret]))))
		}
	}
	return slices.ContainsFunc(texts, func(text string) bool { return strings.Contains(text, word) })
}
