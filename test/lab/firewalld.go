package lab

import (
	"fmt"
	"strings"
)

// Firewalld is a script that loads the filter rules of firewalld's default zone, as it has them after --add-port
// of these ports, such as 51871/udp, and --zone=trusted --add-interface of these links.
func Firewalld(ports, trusted []string) string {
	var allow, input, forward strings.Builder
	for _, port := range ports {
		number, protocol, _ := strings.Cut(port, "/")
		fmt.Fprintf(&allow, "%s dport %s ct state { new, untracked } accept; ", protocol, number)
	}
	for _, link := range trusted {
		link = strings.Replace(link, "+", "*", 1)
		fmt.Fprintf(&input, "iifname %q goto filter_IN_trusted; ", link)
		fmt.Fprintf(&forward, "iifname %q goto filter_FWD_trusted; ", link)
	}
	const (
		start = `policy accept; ct state { established, related } accept; ct status dnat accept; ct state invalid drop; ` +
			`iifname "lo" accept`
		reject = "reject with icmpx admin-prohibited"
	)
	return `nft 'add table inet firewalld; delete table inet firewalld; table inet firewalld {
		chain filter_IN_public_allow { tcp dport 22 ct state { new, untracked } accept; ` + allow.String() + `}
		chain filter_IN_public { jump filter_IN_public_allow; meta l4proto { icmp, ipv6-icmp } accept; ` + reject + `; }
		chain filter_IN_trusted { accept; }
		chain filter_FWD_public { ` + reject + `; }
		chain filter_FWD_trusted { accept; }
		chain filter_INPUT_ZONES { ` + input.String() + `goto filter_IN_public; }
		chain filter_FORWARD_ZONES { ` + forward.String() + `goto filter_FWD_public; }
		chain filter_INPUT { type filter hook input priority filter + 10; ` + start + `; jump filter_INPUT_ZONES; ` + reject + `; }
		chain filter_FORWARD { type filter hook forward priority filter + 10; ` + start + `; jump filter_FORWARD_ZONES; ` + reject + `; }
	}'`
}
