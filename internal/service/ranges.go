package service

import (
	"errors"
	"fmt"
	"net/netip"
	"strings"

	"github.com/zero/zero/schemas/api"
)

// ranges is a flag for address ranges. It takes them one at a time or with commas between, as it prints them.
type ranges []netip.Prefix

func (r *ranges) Type() string { return "CIDR" }

func (r *ranges) String() string {
	var texts []string
	for _, prefix := range *r {
		texts = append(texts, prefix.String())
	}
	return strings.Join(texts, ",")
}

func (r *ranges) Set(list string) error {
	for text := range strings.SplitSeq(list, ",") {
		prefix, err := netip.ParsePrefix(text)
		if err != nil {
			return errors.New("write an address and a length, such as 10.1.0.0/16 or 127.0.0.1/32")
		}
		*r = append(*r, prefix)
	}
	return nil
}

// portRange is a flag for FIRST-LAST.
type portRange api.PortRange

func (r *portRange) Type() string   { return "range" }
func (r *portRange) String() string { return fmt.Sprintf("%d-%d", r.First, r.Last) }

func (r *portRange) Set(text string) error {
	if _, err := fmt.Sscanf(text, "%d-%d", &r.First, &r.Last); err != nil || r.String() != text || r.First < 1 || r.First > r.Last ||
		r.Last > 65535 {
		return errors.New("give the first and the last port, such as 20000-29999")
	}
	if r.First <= 60999 && r.Last >= 32768 {
		return errors.New("the ports 32768 to 60999 are those of the machine's outgoing connections; choose a range clear of them")
	}
	return nil
}
