package spec

import (
	"errors"
	"fmt"
	"net/netip"
	"path"
	"slices"
	"strings"
	"unicode"

	"golang.org/x/net/idna"

	"github.com/zero/zero/schemas/strict"
)

// http checks the host names of a port. taken holds the hosts and paths of the pod's earlier ports.
func (c *checker) http(field string, listen Listen, taken map[string]bool) {
	h := listen.HTTP()
	if listen.Protocol == UDP {
		c.fault(field, "dependent", "HTTP needs a TCP port; use port or per_unit for this one")
	}
	if mode := h.TLS.Mode; mode != "" && mode != TLSAuto && mode != TLSNone {
		c.fault(field+".tls", strict.RuleOneOf, `must be "auto", "none" or {"secret": NAME}`, string(TLSAuto), string(TLSNone))
	}
	if prefix := h.Prefix(); h.Path != "" && (h.Path[0] != '/' || prefix != "" && path.Clean(prefix) != prefix ||
		strings.ContainsAny(prefix, "?#%*") || strings.ContainsFunc(prefix, unicode.IsControl)) {
		c.fault(field+".path", "path",
			"must be the plain start of a path, such as /api, with no dot segment, pattern, query or percent sign")
	}
	for i, host := range h.Hosts {
		field := strict.Index(field+".hosts", i)
		switch err := checkHost(host); {
		case err != nil:
			c.fault(field, "host", err.Error())
		case host == "*.localhost" && h.TLS.Mode != TLSNone:
			c.fault(field, "host", `clients accept no certificate for *.localhost; write *.NAME.localhost, or set "tls": "none"`)
		case h.PerUnit && !strings.HasPrefix(host, "*."):
			c.fault(field, "dependent", fmt.Sprintf("per_unit puts a unit's key in place of a wildcard; write *.%s", host))
		case taken[host+h.Prefix()]:
			c.fault(field, "unique", "another entry has this host and path")
		}
		taken[host+h.Prefix()] = true
	}
}

func checkHost(host string) error {
	const maxBytes = 253
	name := strings.TrimPrefix(host, "*.")
	if _, err := netip.ParseAddr(name); err == nil {
		return errors.New("must be a host name; to serve at the nodes' addresses, use public.port")
	}
	if ascii, err := idna.Lookup.ToASCII(name); err == nil && ascii != name {
		return fmt.Errorf("write %.80q as DNS has it: %.260q", host, strings.TrimSuffix(host, name)+ascii)
	}
	labels := strings.Split(name, ".")
	if len(host) > maxBytes || len(labels) < 2 && name != "localhost" ||
		slices.ContainsFunc(labels, func(label string) bool { return CheckName(label) != nil }) {
		return fmt.Errorf("%.80q is not a host name: write one such as shop.example.com or *.example.com, with no scheme, port or path",
			host)
	}
	return nil
}
