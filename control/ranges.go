package control

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/zero/zero/control/ipam"
	"github.com/zero/zero/control/record"
	"github.com/zero/zero/internal/addresses"
)

const (
	serviceSubnetBits = 28
	resolveTimeout    = time.Second
)

// checkRanges refuses ranges that cannot be a cluster's, or that differ from those of a cluster that exists.
func checkRanges(config Config, cluster record.Cluster) error {
	for _, r := range []struct {
		flag                   string
		given, stored, example netip.Prefix
		bits                   int
	}{
		{"--subnet", config.Subnet, cluster.Subnet, DefaultSubnet, ipam.SubnetBits},
		{"--service-subnet", config.ServiceSubnet, cluster.ServiceSubnet, DefaultServiceSubnet, serviceSubnetBits},
	} {
		switch {
		case !r.given.IsValid():
		case !r.given.Addr().Is4() || r.given.Bits() > r.bits || r.given != r.given.Masked() ||
			slices.ContainsFunc(addresses.Unreachable, r.given.Overlaps):
			return fmt.Errorf("%s %s will not do: give a private IPv4 network of /%d or larger, such as %s",
				r.flag, r.given, r.bits, r.example)
		case r.stored.IsValid() && r.given != r.stored:
			return fmt.Errorf("this cluster's subnet is %s and cannot become %s; leave %s out, "+
				"or start a new cluster in another directory", r.stored, r.given, r.flag)
		}
	}
	if wanted := config.cluster(); cluster.ID == "" && wanted.Subnet.Overlaps(wanted.ServiceSubnet) {
		return fmt.Errorf("the pods' subnet %s overlaps the services' %s; change --subnet or --service-subnet",
			wanted.Subnet, wanted.ServiceSubnet)
	}
	return nil
}

func (c Config) cluster() record.Cluster {
	return record.Cluster{Subnet: cmp.Or(c.Subnet, DefaultSubnet), ServiceSubnet: cmp.Or(c.ServiceSubnet, DefaultServiceSubnet)}
}

// ownAddresses are those that control's URLs stand for, as far as can be told now.
func ownAddresses(ctx context.Context, urls []string) (own []netip.Addr) {
	ctx, cancel := context.WithTimeout(ctx, resolveTimeout)
	defer cancel()
	for _, url := range urls {
		host, _, _ := net.SplitHostPort(strings.TrimPrefix(url, "https://"))
		found, _ := net.DefaultResolver.LookupNetIP(ctx, "ip4", host)
		for _, address := range found {
			own = append(own, address.Unmap())
		}
	}
	return own
}
