package spec

import (
	"fmt"
	"maps"
	"slices"

	"github.com/zero/zero/schemas/strict"
)

// MaxOverrideBytes bounds the sum of a run's own arguments and variables, which are stored and listed with it.
const MaxOverrideBytes = 32 << 10

// Override is what one run has in place of its revision's arguments and variables.
type Override struct {
	// Container is the one that gets the arguments and variables. Default: the first main one.
	Container string `json:"container,omitzero" jsonschema:"maxLength=63"`
	// Args replaces the container's args, unless it is empty.
	Args []string `json:"args,omitempty" jsonschema:"maxItems=1024"`
	// Env adds to the container's variables, and replaces those of the same names.
	Env map[string]string `json:"env,omitempty"`
}

// Empty reports whether it changes nothing.
func (o *Override) Empty() bool { return len(o.Args)+len(o.Env) == 0 }

// CheckOverride lists the faults of an override, which names its container, for a run of this spec.
func (s *Spec) CheckOverride(o *Override) []strict.Fault {
	c, containers := checker{spec: s, kind: s.Kind}, map[string]Container{}
	for _, container := range s.Pod.Containers {
		containers[container.Name] = container
	}
	reference(&c, "container", o.Container, "pod.containers", containers)
	c.needs("container", true, "args or env", !o.Empty())
	c.arguments("args", o.Args)
	for _, name := range sortedKeys(o.Env) {
		field, container := strict.Key("env", name), containers[o.Container]
		c.variable(field, name, EnvValue{Text: o.Env[name]})
		if container.ExpandSecrets && container.Env[name].From != nil {
			c.fault(field, "exclusive", "is a secret that expand_secrets puts into the container's arguments, so a run cannot replace it")
		}
	}
	if c.textBytes > MaxOverrideBytes {
		c.fault("", strict.RuleSize, fmt.Sprintf("a run's own arguments and variables may come to %d KiB, and these have %d bytes",
			MaxOverrideBytes>>10, c.textBytes))
	}
	return c.faults
}

// With gives the pod as a run with an override has it. The pod itself stays as it is.
func (p Pod) With(o *Override) Pod {
	p.Containers = slices.Clone(p.Containers)
	for i := range p.Containers {
		c := &p.Containers[i]
		if c.Name != o.Container {
			continue
		}
		if len(o.Args) > 0 {
			c.Args = o.Args
		}
		env := make(map[string]EnvValue, len(c.Env)+len(o.Env))
		maps.Copy(env, c.Env)
		for name, text := range o.Env {
			env[name] = EnvValue{Text: text}
		}
		c.Env = env
	}
	return p
}
