package spec

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/zero/zero/schemas/strict"
)

// PerUnit says which variables and limits a caller may give each keyed unit.
type PerUnit struct {
	// Container is the one that gets them. Default: the first main one.
	Container string `json:"container,omitzero" jsonschema:"maxLength=63"`
	// Env names the variables that a caller may set. A name that ends in * stands for all that start so. Default: none.
	Env []string `json:"env,omitempty" jsonschema:"maxItems=256,uniqueItems=true"`
	// MaxLimits has the most that a caller may ask for. A limit that is left out cannot be set.
	MaxLimits UnitLimits `json:"max_limits,omitzero"`
}

// UnitLimits are the limits of a container that can differ from unit to unit.
type UnitLimits struct {
	// CPU is a ceiling in cores.
	CPU float64 `json:"cpu,omitzero" jsonschema:"minimum=0.01,maximum=4096"`
	// MemoryMiB is a ceiling.
	MemoryMiB int `json:"memory_mib,omitzero" jsonschema:"minimum=8,maximum=16777216"`
	// Processes bounds processes and threads.
	Processes int `json:"processes,omitzero" jsonschema:"maximum=4194304"`
	// DiskMiB bounds the writable layer.
	DiskMiB int `json:"disk_mib,omitzero" jsonschema:"maximum=16777216"`
}

// UnitValues are the variables and limits that a caller has given one unit.
type UnitValues struct {
	Env    map[string]string `json:"env,omitempty"`
	Limits UnitLimits        `json:"limits,omitzero"`
}

// Equal reports whether both have the same variables and limits.
func (v UnitValues) Equal(other UnitValues) bool {
	return v.Limits == other.Limits && maps.Equal(v.Env, other.Env)
}

// Empty reports whether there are none.
func (v UnitValues) Empty() bool { return v.Equal(UnitValues{}) }

// perUnitContainer gives the index of the container that takes a unit's values, or -1.
func (p *Pod) perUnitContainer() int {
	if p.PerUnit == nil {
		return -1
	}
	return slices.IndexFunc(p.Containers, func(c Container) bool {
		return c.Name == p.PerUnit.Container || p.PerUnit.Container == "" && c.IsMain()
	})
}

// allows reports whether a caller may set a variable of the container. A pattern never replaces one that the spec sets.
func (u *PerUnit) allows(name string, container *Container) bool {
	value, inSpec := container.Env[name]
	switch {
	case isContractVariable(name), value.From != nil:
		return false
	case inSpec:
		return slices.Contains(u.Env, name)
	}
	return slices.ContainsFunc(u.Env, func(allowed string) bool {
		prefix, isPattern := strings.CutSuffix(allowed, "*")
		return name == allowed || isPattern && strings.HasPrefix(name, prefix)
	})
}

// ForUnit gives a planned pod with as much of a unit's values as it allows: the revision may be later than the values.
// The pod itself stays as it is.
func (p Pod) ForUnit(values UnitValues) Pod {
	i := p.perUnitContainer()
	if i < 0 || values.Empty() {
		return p
	}
	env := maps.Clone(values.Env)
	maps.DeleteFunc(env, func(name, _ string) bool { return !p.PerUnit.allows(name, &p.Containers[i]) })
	p = p.With(&Override{Container: p.Containers[i].Name, Env: env})

	limits, asked, most := &p.Containers[i].Limits, values.Limits, p.PerUnit.MaxLimits
	before := *limits
	limits.CPU = cmp.Or(min(asked.CPU, most.CPU), limits.CPU)
	limits.MemoryMiB = cmp.Or(min(asked.MemoryMiB, most.MemoryMiB), limits.MemoryMiB)
	limits.Processes = cmp.Or(min(asked.Processes, most.Processes), limits.Processes)
	limits.DiskMiB = cmp.Or(min(asked.DiskMiB, most.DiskMiB), limits.DiskMiB)
	// A reservation keeps its share of the ceiling.
	if limits.CPU != before.CPU {
		limits.CPUReserved = before.CPUReserved / before.CPU * limits.CPU
	}
	if limits.MemoryMiB != before.MemoryMiB {
		limits.MemoryReservedMiB = (before.MemoryReservedMiB*limits.MemoryMiB + before.MemoryMiB - 1) / before.MemoryMiB
	}
	return p
}

// CheckUnitValues lists what a planned pod does not allow of a unit's values.
func (p *Pod) CheckUnitValues(values UnitValues) []strict.Fault {
	c := checker{spec: &Spec{}}
	allowed, container := &PerUnit{}, &Container{}
	if i := p.perUnitContainer(); i >= 0 {
		allowed, container = p.PerUnit, &p.Containers[i]
	}
	for _, name := range sortedKeys(values.Env) {
		field := strict.Key("env", name)
		c.variable(field, name, EnvValue{Text: values.Env[name]})
		switch {
		case allowed.allows(name, container):
		case isContractVariable(name):
			c.fault(field, "reserved", "ZAROZ_* and MEMORY_LIMIT_MIB are Zero's own; use another name")
		case container.Env[name].From != nil:
			c.fault(field, "exclusive", "the spec takes this variable from a secret, so a unit cannot replace it")
		default:
			c.fault(field, "not_allowed", "the spec does not let a unit set this variable; name it in pod.per_unit.env", allowed.Env...)
		}
	}
	if c.textBytes > MaxOverrideBytes {
		c.fault("env", strict.RuleSize, fmt.Sprintf("a unit's own variables may come to %d KiB, and these have %d bytes",
			MaxOverrideBytes>>10, c.textBytes))
	}
	asked, most := values.Limits, allowed.MaxLimits
	checkUnitLimit(&c, "cpu", asked.CPU, most.CPU)
	checkUnitLimit(&c, "memory_mib", asked.MemoryMiB, most.MemoryMiB)
	checkUnitLimit(&c, "processes", asked.Processes, most.Processes)
	checkUnitLimit(&c, "disk_mib", asked.DiskMiB, most.DiskMiB)
	return c.faults
}

func checkUnitLimit[T int | float64](c *checker, name string, asked, most T) {
	switch {
	case asked <= most:
	case most == 0:
		c.fault("limits."+name, "not_allowed", "the spec does not let a unit set this limit; give it pod.per_unit.max_limits."+name)
	default:
		c.fault("limits."+name, "range", fmt.Sprintf("is above %v, the spec's pod.per_unit.max_limits.%s", most, name),
			fmt.Sprint("at most ", most))
	}
}

func (c *checker) perUnit(p *Pod) {
	if p.PerUnit == nil {
		return
	}
	c.onlyFor("pod.per_unit", true, Service)
	i := p.perUnitContainer()
	if i < 0 && p.PerUnit.Container != "" {
		c.fault("pod.per_unit.container", "reference", fmt.Sprintf("pod.containers has no %.80q", p.PerUnit.Container))
	}
	for j, name := range p.PerUnit.Env {
		field := strict.Index("pod.per_unit.env", j)
		c.text(field, name)
		switch {
		case name == "" || strings.ContainsAny(strings.TrimSuffix(name, "*"), "=*"):
			c.fault(field, "name", "must be a variable's name, or the start of one followed by *")
		case isContractVariable(name):
			c.fault(field, "reserved", "ZAROZ_* and MEMORY_LIMIT_MIB are Zero's own; remove this")
		case i >= 0 && p.Containers[i].Env[name].From != nil:
			c.fault(field, "exclusive", "the container takes this variable from a secret, so a unit cannot replace it; remove this")
		}
	}
}
