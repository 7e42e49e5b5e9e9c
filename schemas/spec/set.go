package spec

import (
	"cmp"
	"fmt"
	"iter"
	"slices"
	"strings"

	"github.com/zero/zero/schemas/strict"
)

// Path is the spec's namespace and name, as in default/web.
func (s *Spec) Path() string { return cmp.Or(s.Namespace, DefaultNamespace) + "/" + s.Name }

// CheckSet lists, for each of some specs, how it clashes with the others. Label says what a message calls one of them.
func CheckSet(specs []Spec, label func(index int) string) [][]strict.Fault {
	faults, byPath, byPort := make([][]strict.Fault, len(specs)), map[string]int{}, map[Port]int{}
	for i := range specs {
		s := &specs[i]
		if other, taken := byPath[s.Path()]; taken {
			faults[i] = append(faults[i], strict.Fault{Field: "name", Rule: "unique",
				Message: fmt.Sprintf("%s has the name %.80s too; rename one of them, or leave one out", label(other), s.Name)})
			continue
		}
		byPath[s.Path()] = i
		for j, port := range s.Pod.PublicPorts() {
			if other, taken := byPort[port]; taken && other != i {
				faults[i] = append(faults[i], strict.Fault{Field: strict.Index("pod.listens", j) + ".public.port", Rule: "unique",
					Message: fmt.Sprintf("%s has the public port %d/%s too; choose another", label(other), port.Port, port.Protocol)})
			} else {
				byPort[port] = i
			}
		}
	}
	checkSetHosts(specs, label, faults)
	for i := range specs {
		namespace := cmp.Or(specs[i].Namespace, DefaultNamespace)
		faults[i] = append(faults[i], specs[i].CheckCycle(func(name string) []string {
			if other, found := byPath[namespace+"/"+name]; found {
				return specs[other].Settings.After
			}
			return nil
		})...)
		faults[i] = append(faults[i], specs[i].CheckMounts(func(name string) (*Spec, string) {
			if other, found := byPath[namespace+"/"+name]; found {
				return &specs[other], ""
			}
			return nil, ""
		})...)
	}
	return faults
}

// PublicPorts visits the pod's balanced public ports, each with its index in listens.
func (p *Pod) PublicPorts() iter.Seq2[int, Port] {
	return func(yield func(int, Port) bool) {
		for i, listen := range p.Listens {
			if listen.Public != nil && listen.Public.Port != 0 && !yield(i, Port{listen.Public.Port, cmp.Or(listen.Protocol, TCP)}) {
				return
			}
		}
	}
}

// CheckCycle refuses a spec whose settings.after leads back to it through others. After gives that setting of another workload.
func (s *Spec) CheckCycle(after func(name string) []string) []strict.Fault {
	seen := map[string]bool{}
	var wayBack func(name string) []string
	wayBack = func(name string) []string {
		if name == s.Name {
			return []string{name}
		}
		if seen[name] {
			return nil
		}
		seen[name] = true
		for _, next := range after(name) {
			if way := wayBack(next); way != nil {
				return append(way, name)
			}
		}
		return nil
	}
	for i, name := range s.Settings.After {
		if way := wayBack(name); len(way) > 1 {
			slices.Reverse(way)
			return []strict.Fault{{Field: strict.Index("settings.after", i), Rule: "cycle", Message: fmt.Sprintf(
				"%s waits for %.1000s, so none of them could start; remove one of these", s.Name, strings.Join(way, ", which waits for "))}}
		}
	}
	return nil
}
