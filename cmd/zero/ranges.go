package main

import (
	"errors"
	"net/netip"
	"strings"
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
