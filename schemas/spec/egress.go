package spec

import (
	"errors"
	"fmt"
	"strings"
)

// CheckEgressHost says why a text cannot be the host of a connects entry.
func CheckEgressHost(host string) error {
	name := strings.TrimPrefix(host, "*.")
	switch {
	case host == "*":
		return errors.New(`for every name, use {"internet": true}`)
	case strings.Contains(name, "*"):
		return errors.New("* stands only for the whole start of a name, as in *.example.com")
	case strings.ContainsAny(name, ":/"):
		return errors.New("give a name alone, such as api.example.com, and its ports in ports")
	case numericName.MatchString(name):
		return fmt.Errorf("%.80q is an address; use cidr for that", name)
	case name != strings.ToLower(name):
		return fmt.Errorf("write it in lower case: %.80q", strings.ToLower(host))
	case !strings.Contains(name, ".") && name == host:
		return fmt.Errorf("%.80q has no dot; give the whole name, or use workload for one of the cluster's", name)
	}
	return CheckAlias(name)
}

// HostMatches reports whether the host of a connects entry covers a name in lower case. *.example.com covers the names
// beneath example.com at any depth, and not example.com itself.
func HostMatches(host, name string) bool {
	if suffix, isPattern := strings.CutPrefix(host, "*"); isPattern {
		return len(name) > len(suffix) && strings.HasSuffix(name, suffix)
	}
	return name == host
}
