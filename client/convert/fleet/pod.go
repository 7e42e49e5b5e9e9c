package fleet

import (
	"cmp"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/zero/zero/client/convert"
	"github.com/zero/zero/schemas/spec"
)

// Kubernetes' defaults.
const (
	graceSeconds       = 30
	probePeriodSeconds = 10
)

// podTemplate converts a template of Kubernetes' pods. Main names the game server's container.
func (s *server) podTemplate(template, main *value) {
	template.get("metadata").ignore("name", "namespace", "creationTimestamp")
	for _, name := range []string{"labels", "annotations"} {
		template.get("metadata", name).noEffect("a pod has none apart from its server's")
	}
	pod := template.get("spec")
	for _, volume := range pod.get("volumes").items() {
		s.volume(volume)
	}
	for _, v := range pod.get("initContainers").items() {
		role := spec.Init
		if v.get("restartPolicy").text() == "Always" {
			role = spec.Sidecar
		}
		s.container(v, role, pod)
	}
	containers := pod.get("containers").items()
	isMain := func(v *value) bool { return len(containers) == 1 || v.get("name").text() == main.text() }
	if len(containers) == 0 {
		pod.get("containers").refuse("is missing")
	} else if !slices.ContainsFunc(containers, isMain) {
		main.refuse("must name the game server's container")
	}
	for _, v := range containers {
		if isMain(v) {
			s.container(v, "", pod)
		} else {
			v.note("becomes a sidecar: it starts before the game server, stops after it, and is restarted if it exits")
			s.container(v, spec.Sidecar, pod)
		}
	}
	s.nodes(pod.get("nodeSelector"))
	pod.get("tolerations").noEffect("nodes have no taints")
	pod.get("restartPolicy").noEffect("a server that exits starts again, in a new pod if it was allocated")
	pod.get("priorityClassName").noEffect("no pod displaces another")
	for _, name := range []string{"serviceAccountName", "serviceAccount"} {
		pod.get(name).noEffect("there is no API of Kubernetes; pod.principal gives a server a token for Zero's")
	}
	pod.ignore("automountServiceAccountToken", "enableServiceLinks")
	s.pod.Connects = []spec.Connect{{Internet: true}}
	s.Notes.Add("", "Each server may reach the internet; add to pod.connects the workloads and private addresses that it calls")
}

func (s *server) nodes(selector *value) {
	for _, label := range selector.members() {
		name := strings.TrimPrefix(label.name, "topology.kubernetes.io/")
		switch {
		case name == "kubernetes.io/os" && label.text() != "linux":
			label.refuse("Zero runs only Linux")
		case name == "kubernetes.io/os":
		case name == "kubernetes.io/arch":
			label.noEffect("a pod goes to a node whose architecture its images have")
		default:
			s.workload.Settings.Nodes = with(s.workload.Settings.Nodes, name, label.text())
			selector.note("becomes settings.nodes; give the nodes those labels")
		}
	}
}

func (s *server) container(v *value, role spec.Role, pod *value) {
	c := spec.Container{
		Name: v.get("name").required(), Role: role, Image: v.get("image").required(), WorkingDir: v.get("workingDir").text(),
		Stop: spec.Stop{TimeoutSeconds: new(pod.get("terminationGracePeriodSeconds").number(graceSeconds))},
	}
	s.variables(v, &c)
	c.Command, c.Args = s.arguments(v.get("command"), &c), s.arguments(v.get("args"), &c)
	s.limits(v.get("resources"), &c.Limits)
	s.security(pod.get("securityContext"), v.get("securityContext"), &c)
	s.liveness(v, &c)
	for _, mount := range v.get("volumeMounts").items() {
		s.mount(mount, &c)
	}
	for i, login := range pod.get("imagePullSecrets").items() {
		if i == 0 {
			c.PullSecret = s.secret(login.get("name"), ".dockerconfigjson")
		} else {
			login.refuse("a container has one pull secret; put all the logins in the first")
		}
	}
	v.get("imagePullPolicy").noEffect("each apply looks the tag up, and pins the image by its digest")
	v.get("readinessProbe").noEffect("as under Agones, a server is ready when it calls Ready")
	v.get("ports").noEffect("only the server's own ports are opened; add others to pod.listens")
	v.ignore("terminationMessagePath", "terminationMessagePolicy")
	s.pod.Containers = append(s.pod.Containers, c)
}

func (s *server) limits(resources *value, limits *spec.Limits) {
	const minCPU = 0.01
	cores := func(section string) float64 {
		if amount := resources.get(section, "cpu").quantity(); amount > 0 {
			return max(minCPU, math.Round(amount*1000)/1000)
		}
		return 0
	}
	cpu, memory := cores("limits"), resources.get("limits", "memory").mebibytes()
	// As in Kubernetes, a request that is left out equals its limit.
	limits.CPUReserved = cmp.Or(cores("requests"), cpu)
	limits.MemoryReservedMiB = cmp.Or(resources.get("requests", "memory").mebibytes(), memory, convert.DefaultReservedMiB)
	limits.CPU = cmp.Or(cpu, convert.DefaultCPU+limits.CPUReserved)
	limits.MemoryMiB = cmp.Or(memory, convert.DefaultMemoryMiB+limits.MemoryReservedMiB)
	limits.DiskMiB = resources.get("limits", "ephemeral-storage").mebibytes()
	resources.get("requests").ignore("ephemeral-storage")
	if cpu == 0 || memory == 0 {
		resources.note("sets no limit on CPU or on memory, so the container may use %d cores or %d MiB more than it reserves",
			convert.DefaultCPU, convert.DefaultMemoryMiB)
	}
}

// quantity reads Kubernetes' notation, such as 250m, 1.5 or 64Mi.
func (v *value) quantity() float64 {
	text := v.text()
	digits := strings.TrimRight(text, "mkKMGTi")
	factor := map[string]float64{
		"": 1, "m": 1e-3, "k": 1e3, "M": 1e6, "G": 1e9, "T": 1e12, "Ki": 1 << 10, "Mi": 1 << 20, "Gi": 1 << 30, "Ti": 1 << 40,
	}[text[len(digits):]]
	amount, err := strconv.ParseFloat(digits, 64)
	if err == nil && factor > 0 && amount >= 0 && amount*factor < 1<<60 {
		return amount * factor
	}
	if text != "" {
		v.refuse("must be a quantity such as 500m or 64Mi")
	}
	return 0
}

// mebibytes rounds up.
func (v *value) mebibytes() int { return int(math.Ceil(v.quantity() / (1 << 20))) }

// security takes the pod's securityContext, and then the container's.
func (s *server) security(ofPod, own *value, c *spec.Container) {
	var user, group string
	for _, context := range []*value{ofPod, own} {
		user, group = cmp.Or(context.get("runAsUser").text(), user), cmp.Or(context.get("runAsGroup").text(), group)
		context.ignore("runAsNonRoot")
		context.get("seccompProfile").noEffect("every container has Zero's seccomp profile")
	}
	c.User = strings.TrimSuffix(user+":"+group, ":")
	if user == "" && group != "" {
		own.get("runAsGroup").refuse("needs runAsUser, since a spec names both or only the user")
	}
	c.AllowSetuid = own.get("allowPrivilegeEscalation").isTrue()
	ofPod.get("fsGroup").noEffect("a pod's files and scratch need no group")
	own.get("readOnlyRootFilesystem").noEffect("a container's root is writable, and goes with its run")
	own.get("capabilities", "drop").noEffect("a pod's capabilities count only in its own user namespace")
}

func (s *server) liveness(container *value, c *spec.Container) {
	v := container.get("livenessProbe")
	if v.empty() {
		return
	}
	c.Liveness = &spec.Probe{
		PeriodSeconds: v.get("periodSeconds").number(probePeriodSeconds), TimeoutSeconds: v.get("timeoutSeconds").number(1),
		FailureThreshold: v.get("failureThreshold").number(0), StartSeconds: v.get("initialDelaySeconds").number(0),
	}
	v.ignore("successThreshold")
	port := func(field *value) spec.PortRef {
		for _, declared := range container.get("ports").items() {
			if name := declared.get("name").text(); name != "" && name == field.text() {
				field = declared.get("containerPort")
				break
			}
		}
		return spec.PortRef{Number: field.number(0)}
	}
	switch {
	case v.get("httpGet").present():
		get := v.get("httpGet")
		get.get("scheme").choice("HTTP")
		c.Liveness.HTTP = &spec.HTTPProbe{Port: port(get.get("port")), Path: get.get("path").text()}
	case v.get("tcpSocket").present():
		c.Liveness.TCP = &spec.TCPProbe{Port: port(v.get("tcpSocket", "port"))}
	case v.get("exec").present():
		c.Liveness.Exec = &spec.ExecProbe{Command: v.get("exec", "command").texts()}
	default:
		v.refuse("must have httpGet, tcpSocket or exec")
	}
}
