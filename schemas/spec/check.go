package spec

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/zero/zero/schemas/strict"
)

// MaxTextBytes bounds the sum of a pod's files, variables, arguments and paths.
// Planning adds to none of these, so the planned form of a spec that fits, fits.
const MaxTextBytes = 1 << 20

// Check lists the faults that the JSON Schema cannot state. It takes a spec as a user wrote it, or as it was planned.
func (s *Spec) Check() []strict.Fault {
	c := checker{spec: s, kind: cmp.Or(s.Kind, Service)}
	if s.SpecVersion > Version {
		c.fault("spec_version", "version", fmt.Sprintf("this release reads version %d; upgrade Zero to use a newer one", Version),
			strconv.Itoa(Version))
	}
	c.name("name", s.Name)
	if s.Namespace != "" {
		c.name("namespace", s.Namespace)
	}
	c.pod(&s.Pod)
	c.settings(&s.Settings)
	c.counters()
	if c.textBytes > MaxTextBytes {
		c.fault("pod", strict.RuleSize, fmt.Sprintf(
			"its files, variables and arguments come to %d bytes, and the limit is %d MiB; put large files in the image",
			c.textBytes, MaxTextBytes>>20))
	}
	return c.faults
}

// CheckName says why a name is not a DNS label.
func CheckName(name string) error {
	const rule = "use 1 to 63 lower-case letters, digits and hyphens, with no hyphen at either end"
	foreign := func(r rune) bool { return (r < 'a' || r > 'z') && (r < '0' || r > '9') && r != '-' }
	switch {
	case name == "":
		return errors.New("the name is empty: " + rule)
	case len(name) > 63 || strings.ContainsFunc(name, foreign) || name[0] == '-' || name[len(name)-1] == '-':
		return fmt.Errorf("%.80q is not a valid name: %s", name, rule)
	}
	return nil
}

type checker struct {
	spec      *Spec
	kind      Kind
	textBytes int
	faults    []strict.Fault
}

// full reports that no more faults will be listed, so costly checks can stop.
func (c *checker) full() bool { return len(c.faults) > strict.MaxFaults }

func (c *checker) fault(field, rule, message string, allowed ...string) {
	if !c.full() {
		c.faults = append(c.faults, strict.Fault{Field: field, Rule: rule, Message: message, Allowed: allowed})
	}
}

func (c *checker) name(field, name string) {
	if err := CheckName(name); err != nil {
		c.fault(field, "name", err.Error())
	}
}

// text checks a string that reaches the kernel.
func (c *checker) text(field, text string) {
	const maxArgumentBytes = 128<<10 - 1
	c.textBytes += len(text)
	if strings.Contains(text, "\x00") {
		c.fault(field, "nul", "Linux cannot pass a NUL character; remove it, or use a file")
	}
	if len(text) > maxArgumentBytes {
		c.fault(field, "length", "Linux passes less than 128 KiB in one argument or variable; use a file", "less than 128 KiB")
	}
}

// oneOf requires exactly one of the named fields to be set.
func (c *checker) oneOf(field string, names []string, set ...bool) {
	if first := slices.Index(set, true); first < 0 || slices.Contains(set[first+1:], true) {
		c.fault(field, strict.RuleOneOf, "needs exactly one of "+strict.List(names, "and"), slices.Clone(names)...)
	}
}

// needs refuses a field that means nothing without another.
func (c *checker) needs(field string, set bool, other string, otherSet bool) {
	if set && !otherSet {
		c.fault(field, "dependent", "only applies together with "+other)
	}
}

// onlyFor refuses a field on other kinds. An unknown kind is a fault of its own, and says nothing about the field.
func (c *checker) onlyFor(field string, set bool, kinds ...Kind) {
	if !set || slices.Contains(kinds, c.kind) || !slices.Contains([]Kind{Service, Job, CronJob, Daemon}, c.kind) {
		return
	}
	names := make([]string, len(kinds))
	for i, kind := range kinds {
		names[i] = string(kind)
	}
	c.fault(field, "kind", fmt.Sprintf("only a %s has this, and the kind is %s; remove it, or change the kind",
		strict.List(names, "or"), c.kind))
}

// reference requires a name to be a key of the map at another field.
func reference[V any](c *checker, field, name, target string, defined map[string]V) bool {
	_, ok := defined[name]
	if !ok && !c.full() {
		names := sortedKeys(defined)
		names = names[:min(len(names), maxListedNames)]
		c.fault(field, "reference", fmt.Sprintf("%s has no %.80q%s", target, name, strict.Suggest(name, names)), names...)
	}
	return ok
}

const maxListedNames = 64

func sortedKeys[V any](m map[string]V) []string {
	if len(m) == 0 {
		return nil
	}
	return slices.Sorted(maps.Keys(m))
}

func (c *checker) signal(field, name string) {
	if name == "" || SignalNumber(name) != 0 {
		return
	}
	allowed := append(slices.Clone(linuxSignals[1:]), "SIGRTMIN", "SIGRTMIN+1 to SIGRTMIN+30")
	typed := "SIG" + strings.TrimPrefix(strings.ToUpper(name), "SIG")
	if number, err := strconv.Atoi(name); err == nil {
		typed = SignalName(number)
	}
	c.fault(field, "signal", "must be a signal's name, such as SIGTERM"+strict.Suggest(typed, linuxSignals[1:]), allowed...)
}
