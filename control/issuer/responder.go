package issuer

import (
	"errors"
	"fmt"
	"maps"
	"net"
	"net/netip"
	"slices"
	"strings"
	"sync"

	"github.com/miekg/dns"
	"golang.org/x/net/netutil"

	"github.com/zero/zero/control/certificates"
	"github.com/zero/zero/control/state"
)

// maxConnections is how many TCP connections one address takes at a time.
const maxConnections = 256

// responder is the name server for the challenges of wildcards. It listens only while a wildcard needs an authority.
type responder struct {
	view func() state.View

	mutex sync.Mutex
	// setting is the one that servers were opened for, or empty.
	setting string
	servers map[netip.AddrPort][]*dns.Server
}

func hasWildcard(v state.View) bool {
	for _, c := range state.Certificates.From(v, "*.", "") {
		if certificates.NeedsAuthority(c) {
			return true
		}
	}
	return false
}

// follow opens or closes the ports as the state says.
func (r *responder) follow() {
	v := r.view()
	r.mutex.Lock()
	setting := r.setting
	r.mutex.Unlock()
	if !hasWildcard(v) {
		r.close()
	} else if setting != v.ACME().DNSListen {
		_ = r.open() // each order tries again, and reports it
	}
}

// open listens wherever it should now. It fails only if that is nowhere, since another name server may have some of the addresses.
func (r *responder) open() error {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	v := r.view()
	r.setting = v.ACME().DNSListen
	wanted, err := listenAddresses(v)
	r.keepOnly(wanted)
	for _, address := range wanted {
		if r.servers[address] == nil {
			err = r.listen(address)
		}
	}
	if len(r.servers) == 0 {
		return fmt.Errorf("control cannot answer DNS for the wildcard's challenge: %w; "+
			"free the port, or choose another address with `zero acme set --dns-listen`", err)
	}
	return nil
}

// listenAddresses takes the machine's one by one, since its own resolver and that of its pods have port 53 of some.
func listenAddresses(v state.View) (list []netip.AddrPort, _ error) {
	setting := certificates.ParseDNSListen(v.ACME().DNSListen)
	if !setting.Addr().IsUnspecified() {
		return []netip.AddrPort{setting}, nil
	}
	own, err := net.InterfaceAddrs()
	if err != nil {
		return nil, err
	}
	for _, address := range own {
		prefix, _ := netip.ParsePrefix(address.String())
		if ip := prefix.Addr(); ip.IsGlobalUnicast() && !v.Cluster().Subnet.Contains(ip) && !v.Cluster().ServiceSubnet.Contains(ip) {
			list = append(list, netip.AddrPortFrom(ip, setting.Port()))
		}
	}
	if len(list) == 0 {
		return nil, errors.New("its machine has no address that others can reach")
	}
	return list, nil
}

func (r *responder) listen(address netip.AddrPort) error {
	packets, err := net.ListenPacket("udp", address.String())
	if err != nil {
		return err
	}
	streams, err := net.Listen("tcp", address.String())
	if err != nil {
		packets.Close()
		return err
	}
	if r.servers == nil {
		r.servers = map[netip.AddrPort][]*dns.Server{}
	}
	r.servers[address] = []*dns.Server{{PacketConn: packets}, {Listener: netutil.LimitListener(streams, maxConnections)}}
	for _, server := range r.servers[address] {
		started := make(chan struct{})
		server.NotifyStartedFunc = sync.OnceFunc(func() { close(started) })
		server.Handler = dns.HandlerFunc(func(w dns.ResponseWriter, query *dns.Msg) { _ = w.WriteMsg(reply(r.view(), query)) })
		go func() {
			_ = server.ActivateAndServe()
			server.NotifyStartedFunc()
		}()
		<-started // a server that has not started cannot be shut down
	}
	return nil
}

func (r *responder) keepOnly(wanted []netip.AddrPort) {
	for address, servers := range r.servers {
		if !slices.Contains(wanted, address) {
			for _, server := range servers {
				_ = server.Shutdown()
			}
			delete(r.servers, address)
		}
	}
}

func (r *responder) close() {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	r.setting = ""
	r.keepOnly(nil)
}

// addresses names a few of those at which it listens.
func (r *responder) addresses() string {
	const most = 3
	r.mutex.Lock()
	defer r.mutex.Unlock()
	var names []string
	for _, address := range slices.SortedFunc(maps.Keys(r.servers), netip.AddrPort.Compare) {
		names = append(names, address.String())
	}
	return strings.Join(names[:min(len(names), most)], " or ")
}
