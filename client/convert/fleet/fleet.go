// Package fleet converts Agones' Fleets, autoscalers and GameServers to specs.
// Each field is carried over, noted as having no effect, or refused.
package fleet

import (
	"cmp"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/zero/zero/client/convert"
	"github.com/zero/zero/client/specfile"
	"github.com/zero/zero/schemas/spec"
)

// Options say what to convert.
type Options struct {
	// Paths are files of YAML or JSON, or folders of them.
	Paths []string
	// Namespace defaults to that of the resources.
	Namespace string
	// HoldsPassword reports whether a variable, or with no name an argument or a file, is to be kept in a secret.
	HoldsPassword func(name, value string) bool
}

type converter struct {
	convert.Stack
	holdsPassword func(name, value string) bool
	resources     []*resource
}

// resource is one of Kubernetes' objects.
type resource struct {
	*value
	kind, ownName string
	used          bool
}

// server is a Fleet or a GameServer, with the workload that it becomes.
type server struct {
	*converter
	workload spec.Spec
	pod      *spec.Pod
	isFleet  bool
	// mounts has what each of the pod's volumes becomes, but for its path.
	mounts map[string]spec.Mount
}

// Detect reports whether any of the files holds a resource of Agones. It reads nothing that cannot be read again, such as a pipe.
func Detect(paths []string) bool {
	return slices.ContainsFunc(paths, func(path string) bool {
		if info, err := os.Stat(path); err != nil || !info.IsDir() && !info.Mode().IsRegular() {
			return false
		}
		documents, _ := specfile.ReadUntyped(path) // whoever converts them reports their faults
		return slices.ContainsFunc(documents, func(document specfile.Untyped) bool {
			root, err := parse(new(convert.Stack), document.JSON)
			return err == nil && slices.ContainsFunc(append(root.get("items").items(), root), func(v *value) bool {
				return strings.Contains(v.get("apiVersion").text(), "agones.dev/")
			})
		})
	})
}

// Convert reads Agones' resources, with the ConfigMaps and Secrets that they use. An error means that a file cannot be read.
func Convert(options Options) (*convert.Stack, error) {
	c := &converter{holdsPassword: options.HoldsPassword}
	c.Secrets = map[string][]byte{}
	for _, path := range options.Paths {
		documents, err := specfile.ReadUntyped(path)
		if err != nil {
			return nil, err
		}
		for _, document := range documents {
			root, err := parse(&c.Stack, document.JSON)
			if err != nil {
				return nil, fmt.Errorf("%s: a key appears twice: %w", document.Path, err)
			}
			root.name = document.Path
			c.add(root)
		}
	}
	c.chooseNamespace(options.Namespace)
	var sources []string
	for _, r := range c.resources {
		if r.kind == "Fleet" || r.kind == "GameServer" {
			c.Specs, sources = append(c.Specs, c.convertServer(r)), append(sources, r.key())
		}
	}
	c.accountForTheRest()
	if len(c.Specs) == 0 && len(c.Refusals) == 0 {
		return nil, fmt.Errorf("there is no Fleet and no GameServer in %s", strings.Join(options.Paths, ", "))
	}
	if len(c.Refusals) == 0 {
		for i, source := range sources {
			c.CheckSpec(c.Specs[i], func(string) string { return source })
		}
	}
	return &c.Stack, nil
}

// add takes a resource, or those of a list as kubectl prints it.
func (c *converter) add(v *value) {
	kind := v.get("kind").required()
	if strings.HasSuffix(kind, "List") {
		for _, item := range v.get("items").items() {
			c.add(item)
		}
		return
	}
	metadata := v.get("metadata")
	name := cmp.Or(metadata.get("name").text(), strings.TrimRight(metadata.get("generateName").text(), "-"))
	if kind == "" {
		return
	}
	v.parent, v.name = nil, strings.TrimSuffix(fmt.Sprintf("%.63s/%.253s", kind, name), "/")
	v.ignore("apiVersion", "status")
	metadata.ignore("uid", "resourceVersion", "generation", "creationTimestamp", "managedFields", "finalizers", "selfLink")
	if name != "" && slices.ContainsFunc(c.resources, func(r *resource) bool { return r.kind == kind && r.ownName == name }) {
		v.refuse("appears twice; give each resource once, and convert each namespace by itself")
		return
	}
	c.resources = append(c.resources, &resource{value: v, kind: kind, ownName: name})
}

// find gives the resource of a kind and name, or nil.
func (c *converter) find(kind, name string) *resource {
	for _, r := range c.resources {
		if r.kind == kind && r.ownName == name {
			r.used = true
			return r
		}
	}
	return nil
}

func (c *converter) chooseNamespace(given string) {
	for _, r := range c.resources {
		field := r.get("metadata", "namespace")
		c.Namespace = cmp.Or(c.Namespace, field.text())
		if given == "" && field.text() != "" && field.text() != c.Namespace {
			field.refuse("differs from the namespace of the other resources; convert each by itself, or put all in one with -n")
		}
	}
	c.Namespace = cmp.Or(given, c.Namespace, spec.DefaultNamespace)
}

func (c *converter) convertServer(r *resource) spec.Spec {
	r.used = true
	s := &server{converter: c, isFleet: r.kind == "Fleet"}
	s.workload, s.pod = spec.Spec{Namespace: c.Namespace, Name: convert.Label(r.ownName)}, &s.workload.Pod
	switch name := r.get("metadata", "name"); {
	case r.ownName == "":
		name.refuse("is missing")
	case slices.ContainsFunc(c.Specs, func(other spec.Spec) bool { return other.Name == s.workload.Name }):
		name.refuse("would make a second workload %s; rename one of them", s.workload.Name)
	case s.workload.Name != r.ownName:
		name.note("becomes the workload %s, since a workload's name is a DNS label", s.workload.Name)
	}
	if s.isFleet {
		r.get("metadata").ignore("labels", "annotations")
		template := r.get("spec", "template")
		template.get("metadata").ignore("name", "creationTimestamp")
		s.gameServer(template)
		s.scale(r)
	} else {
		s.gameServer(r.value)
		s.workload.Settings.Replicas = new(1)
		r.note("becomes a service of one unit, which is replaced when it shuts down")
	}
	return s.workload
}

// accountForTheRest refuses the fields that nothing has read, and says what becomes of the resources that nothing has used.
func (c *converter) accountForTheRest() {
	reasons := refusalReasons()
	for _, r := range c.resources {
		switch {
		case r.kind == "ConfigMap" || r.kind == "Secret":
			if !r.used {
				r.note("is left out, since no server uses it")
			}
		case r.used:
			r.refuseUnseen(reasons)
		case r.kind == "FleetAutoscaler":
			r.get("spec", "fleetName").refuse("names a Fleet that is not in these files; give its file too")
		case r.kind == "GameServerAllocation":
			r.note("is a request and needs no spec: send it with zero allocate, or to the API")
		case r.kind == "Namespace":
		default:
			r.refuse("is of a kind that is not converted; give only Fleets, FleetAutoscalers, GameServers, ConfigMaps and Secrets")
		}
	}
}

// refusalReasons explains, by their names, the fields that are often set and cannot be carried over.
func refusalReasons() map[string]string {
	const (
		ownNamespaces = "a pod has namespaces of its own; remove it"
		placement     = "Zero places by node labels; use nodeSelector, and settings.spread in the spec"
		noHost        = "a pod sees nothing of its node's disk; use an emptyDir, or a volume in the spec"
	)
	return map[string]string{
		"players":                   "is Agones' alpha player tracking, which Zero does not serve; use a list or a counter",
		"allocationOverflow":        "a server that is to be replaced gets the annotation zaroz/draining; watch for that, and remove this",
		"hostNetwork":               "a pod has its own network; the port policy Passthrough gives a port one number inside and out",
		"hostPID":                   ownNamespaces,
		"hostIPC":                   ownNamespaces,
		"shareProcessNamespace":     "each container has its own processes; remove it",
		"affinity":                  placement,
		"topologySpreadConstraints": placement,
		"nodeName":                  placement,
		"hostPath":                  noHost,
		"persistentVolumeClaim":     "Zero has no claims; remove it, and give the spec a shared volume",
		"privileged":                "no pod has privileges on its node; remove it",
		"lifecycle":                 "Zero runs no hooks; have the server handle its stop signal",
		"startupProbe":              "Zero has no such probe; remove it, and give the liveness probe initialDelaySeconds",
		"fieldRef":                  "Zero does not fill this in; the server has HOSTNAME, the ZAROZ_ variables and GetGameServer",
		"resourceFieldRef":          "Zero does not fill this in; write the value, or read MEMORY_LIMIT_MIB",
	}
}
