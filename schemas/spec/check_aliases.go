package spec

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"github.com/zero/zero/schemas/strict"
)

// Domain ends the full names of workloads and units, WORKLOAD.NAMESPACE.zero.internal and KEY.WORKLOAD.NAMESPACE.zero.internal.
const Domain = "zero.internal"

var (
	aliasLabel = regexp.MustCompile(`^[a-z0-9_]([a-z0-9_-]{0,61}[a-z0-9_])?$`)
	// C's resolvers read one to four such numbers as an address, and Go's does not look up digits and dots.
	numericName = regexp.MustCompile(`^((0x[0-9a-f]+|[0-9]+)(\.|$))+$`)
)

// CheckAlias says why a name cannot be in the as of a connects entry.
func CheckAlias(name string) error {
	lower := strings.ToLower(name)
	ascii := !strings.ContainsFunc(name, func(r rune) bool { return r > unicode.MaxASCII })
	badLabel := func(label string) bool { return !aliasLabel.MatchString(label) }
	switch {
	case !ascii || len(name) > 253 || slices.ContainsFunc(strings.Split(lower, "."), badLabel):
		return fmt.Errorf("%.80q is not a name that resolvers look up: use up to 253 letters, digits, underscores, hyphens and dots, "+
			"in parts of 1 to 63 with no hyphen at either end", name)
	case numericName.MatchString(lower):
		return fmt.Errorf("resolvers read %.80q as an address, not as a name", name)
	case slices.Contains([]string{"localhost", "ip6-localhost", "ip6-loopback"}, lower):
		return fmt.Errorf("%q always means the pod itself; choose another name", name)
	case strings.HasSuffix("."+lower, "."+Domain):
		return fmt.Errorf("the names under %s are Zero's own; choose another", Domain)
	}
	return nil
}

// aliases checks that each name that a pod resolves leads to one place.
func (c *checker) aliases(connects []Connect) {
	meanings := map[string]string{}
	for _, connect := range connects {
		if connect.Grant != "" {
			meanings[connect.Grant] = "the grant " + connect.Grant
		} else if c.isLocal(connect) {
			meanings[connect.Workload] = c.target(connect)
		}
	}
	for i, connect := range connects {
		for j, alias := range connect.As {
			field, name := strict.Index(strict.Index("pod.connects", i)+".as", j), strings.ToLower(alias)
			c.textBytes += len(alias)
			if err := CheckAlias(alias); err != nil {
				c.fault(field, "name", err.Error())
			} else if other := meanings[name]; other != "" && other != c.target(connect) {
				c.fault(field, "unique", fmt.Sprintf("in this pod %q already means %s, and a name leads to one workload", alias, other))
			} else {
				meanings[name] = c.target(connect)
			}
		}
	}
}

// isLocal reports whether an entry is known to name the pod's own namespace. A spec that leaves its own out is checked again once planned.
func (c *checker) isLocal(connect Connect) bool {
	return connect.Namespace == "" || connect.Namespace == c.spec.Namespace
}

func (c *checker) target(connect Connect) string {
	if c.isLocal(connect) {
		return "the workload " + connect.Workload
	}
	return fmt.Sprintf("the workload %s of the namespace %s", connect.Workload, connect.Namespace)
}
