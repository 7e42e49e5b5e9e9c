package plan

import (
	"fmt"
	"maps"
	"slices"

	"github.com/zero/zero/control/state"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/spec"
	"github.com/zero/zero/schemas/strict"
)

// privilege is something in a spec that reaches past its namespace.
type privilege struct {
	api.Privilege
	// key is the same in every spec that has the privilege. wider, if set, is the key of one that includes it.
	key, wider string
}

type privilegeList []privilege

func (l *privilegeList) add(field, key, format string, args ...any) {
	*l = append(*l, privilege{Privilege: api.Privilege{Field: field, Reason: fmt.Sprintf(format, args...)}, key: key})
}

// newPrivileges lists what a spec has that reaches past its namespace, and that the stored workload, which may be nil, has not.
func newPrivileges(planned *spec.Spec, stored *state.Workload) (added []api.Privilege) {
	wanted, held := privileges(planned), map[string]bool{}
	if stored != nil && len(wanted) > 0 {
		for _, p := range privileges(new(stored.Spec())) {
			held[p.key] = true
		}
	}
	for _, p := range wanted {
		if !held[p.key] && !held[p.wider] {
			added = append(added, p.Privilege)
		}
	}
	if stored != nil && stored.Kind == spec.Daemon {
		for _, label := range slices.Sorted(maps.Keys(stored.Settings.Nodes)) {
			if _, kept := planned.Settings.Nodes[label]; !kept {
				added = append(added, api.Privilege{Field: "settings.nodes",
					Reason: "without " + label + ", the daemon runs on more nodes"})
			}
		}
	}
	return added
}

// privileges takes a spec that has its defaults. A new field that reaches past a namespace must be added here.
func privileges(s *spec.Spec) (l privilegeList) {
	if s.Kind == spec.Daemon {
		l.add("kind", "daemon", "a daemon runs on every node")
	}
	if s.Pod.Nested {
		l.add("pod.nested", "nested", "its processes make user namespaces, and so reach more of the node's kernel")
	}
	for i, c := range s.Pod.Containers {
		for j, m := range c.Mounts {
			l.addMount(strict.Index(containerField(i)+".mounts", j), m)
		}
	}
	for i, listen := range s.Pod.Listens {
		if listen.Public != nil {
			l.addPublic(strict.Index("pod.listens", i)+".public", listen)
		}
	}
	for i, connect := range s.Pod.Connects {
		if connect.CIDR != "" {
			l.addCIDR(strict.Index("pod.connects", i), connect)
		}
	}
	for i, hook := range s.Settings.Webhooks { // the URL may be a secret
		l.add(strict.Index("settings.webhooks", i)+".url", "webhook "+hook.URL, "control posts to this URL from its own machine")
	}
	for _, label := range slices.Sorted(maps.Keys(s.Settings.Nodes)) {
		choice := label + "=" + s.Settings.Nodes[label]
		l.add(strict.Key("settings.nodes", label), "nodes "+choice, "it chooses the nodes with the label %s", choice)
	}
	return l
}

func (l *privilegeList) addMount(field string, m spec.Mount) {
	if m.HostPath != "" {
		l.add(field+".host_path", "host_path "+m.HostPath, "it reads %s on the node", m.HostPath)
	}
	if m.NodeLogs {
		l.add(field+".node_logs", "node_logs", "it reads the logs of every namespace")
	}
}

func (l *privilegeList) addPublic(field string, listen spec.Listen) {
	if listen.Public.Port != 0 {
		port := fmt.Sprintf("%d/%s", listen.Public.Port, listen.Protocol)
		l.add(field+".port", "port "+port, "it opens the port %s on every node", port)
	}
	if listen.Public.PerUnit {
		l.add(field+".per_unit", "per_unit "+listen.Name, "it opens a port on a node for each unit")
	}
	if h := listen.HTTP(); h != nil {
		for i, host := range h.Hosts {
			l.add(strict.Index(field+".http.hosts", i), "host "+host, "it serves the host name %s", host)
		}
	}
}

func (l *privilegeList) addCIDR(field string, connect spec.Connect) {
	allPorts := "cidr " + connect.CIDR
	if len(connect.Ports) == 0 {
		l.add(field+".cidr", allPorts, "it reaches every port of %s, outside the cluster", connect.CIDR)
	}
	for i, p := range connect.Ports {
		port := fmt.Sprintf("%d/%s", p.Port, p.Protocol)
		l.add(strict.Index(field+".ports", i), allPorts+" "+port, "it reaches the port %s of %s, outside the cluster", port, connect.CIDR)
		(*l)[len(*l)-1].wider = allPorts
	}
}
