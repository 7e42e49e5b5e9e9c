package fleet

import (
	"cmp"

	"github.com/zero/zero/client/convert"
	"github.com/zero/zero/schemas/spec"
)

// Agones' defaults.
const (
	defaultCapacity         = 1000
	defaultHealthSeconds    = 5
	defaultFailureThreshold = 3
)

// gameServer converts a GameServer, or a Fleet's template of one.
func (s *server) gameServer(template *value) {
	metadata, content := template.get("metadata"), template.get("spec")
	policy := &spec.Policy{Agones: true, Labels: metadata.get("labels").textMap(), Annotations: metadata.get("annotations").textMap()}
	delete(policy.Annotations, "kubectl.kubernetes.io/last-applied-configuration") // it repeats the resource, passwords too
	s.pod.Policy = policy
	// Under Agones, only the server says when it is ready.
	s.pod.DefaultReadiness = spec.ReadinessNone
	s.health(content.get("health"))
	s.counters(content)
	for _, port := range content.get("ports").items() {
		s.port(port)
	}
	sdk := content.get("sdkServer")
	sdk.ignore("logLevel")
	ports := map[string]int{"grpcPort": spec.AgonesGRPCPort, "httpPort": spec.AgonesHTTPPort}
	for _, name := range sortedKeys(ports) {
		if port := sdk.get(name); cmp.Or(port.number(0), ports[name]) != ports[name] {
			port.note("has no effect here: the port is %d, as its variable tells the SDK", ports[name])
		}
	}
	content.get("eviction").noEffect("a drain always waits for an allocated server, for settings.drain_timeout_seconds at most")
	content.ignore("scheduling")
	s.podTemplate(content.get("template"), content.get("container"))
}

func (s *server) health(health *value) {
	// As in Agones, 0 stands for the default.
	check := spec.Health{
		StartSeconds:     cmp.Or(health.get("initialDelaySeconds").number(0), defaultHealthSeconds),
		PeriodSeconds:    cmp.Or(health.get("periodSeconds").number(0), defaultHealthSeconds),
		FailureThreshold: cmp.Or(health.get("failureThreshold").number(0), defaultFailureThreshold),
	}
	if !health.get("disabled").isTrue() {
		s.pod.Policy.Health = &check
	}
}

func (s *server) port(port *value) {
	name := cmp.Or(port.get("name").text(), "default")
	listen := spec.Listen{
		Name: convert.Label(name), Port: spec.ListenPort(port.get("containerPort").number(0)), Public: &spec.Public{PerUnit: true},
	}
	if listen.Name != name {
		port.get("name").refuse("is not a DNS label, and the server would not find the port under another name; rename it to %s",
			listen.Name)
	}
	port.ignore("container", "hostPort")
	if portRange := port.get("range"); portRange.text() != "default" {
		portRange.noEffect("a node has one range of ports, which its --port-range sets")
	}
	switch policy := port.get("portPolicy"); policy.choice("Dynamic", "Passthrough", "Static", "None") {
	case "Passthrough":
		listen.Port = spec.LeasedPort
	case "None":
		listen.Public = nil
	case "Static":
		if s.isFleet {
			policy.refuse("would give every server the same port, which Zero balances over all of them; use Dynamic or Passthrough")
		}
		port.get("hostPort").required()
		listen.Public = &spec.Public{Port: port.get("hostPort").number(0)}
	}
	switch {
	case listen.Port == 0 && listen.Public == nil:
		port.note("is left out, since it has no number")
		return
	case listen.Port == 0:
		port.get("containerPort").refuse("is missing")
	}
	switch port.get("protocol").choice("UDP", "TCP", "TCPUDP") {
	case "UDP":
		listen.Protocol = spec.UDP
	case "TCPUDP": // Agones gives the two these names as well
		tcp := listen
		tcp.Name += "-tcp"
		s.pod.Listens = append(s.pod.Listens, tcp)
		listen.Name, listen.Protocol = listen.Name+"-udp", spec.UDP
		if tcp.IsLeased() {
			listen.Public = &spec.Public{PerUnit: true, SamePortAs: tcp.Name}
		}
	}
	s.pod.Listens = append(s.pod.Listens, listen)
}
