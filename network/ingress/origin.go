package ingress

import (
	"net/http"
	"net/netip"
	"slices"
	"strings"
)

// origin is where a request has come from.
type origin struct {
	// peer made the connection. It is the client too, unless it is a trusted proxy.
	peer, client    netip.Addr
	trusted, secure bool
}

func peerOf(remoteAddress string) netip.Addr {
	remote, _ := netip.ParseAddrPort(remoteAddress) // the listeners are TCP
	return remote.Addr().Unmap().WithZone("")
}

// originOf takes, behind trusted proxies, the last address that is not one of theirs. A client may have written those before it.
func (p *Proxy) originOf(r *http.Request) origin {
	peer := peerOf(r.RemoteAddr)
	o := origin{peer: peer, client: peer, trusted: p.trusts(peer), secure: r.TLS != nil}
	if !o.trusted {
		return o
	}
	if scheme := r.Header.Get("X-Forwarded-Proto"); scheme != "" {
		o.secure = o.secure || strings.EqualFold(scheme, "https")
	}
	for _, hop := range slices.Backward(strings.Split(strings.Join(r.Header["X-Forwarded-For"], ","), ",")) {
		address, err := netip.ParseAddr(strings.TrimSpace(hop))
		if err != nil || !p.trusts(o.client) {
			break
		}
		o.client = address.Unmap().WithZone("")
	}
	return o
}

var originHeaders = [...]string{"X-Forwarded-For", "X-Real-Ip", "X-Forwarded-Proto", "X-Forwarded-Host"}

// describe writes the usual headers. Each has one value that the pod can believe, since programs differ in which of several they take.
func (o origin) describe(header http.Header, in *http.Request) {
	for name := range header {
		believed := o.trusted && name != "Forwarded" && !strings.Contains(name, "_")
		if isForwarding(name) && !believed || name == "Proxy" { // CGI makes that HTTP_PROXY
			delete(header, name)
		}
	}
	scheme, client := "http", o.client.String()
	if o.secure {
		scheme = "https"
	}
	values := []string{client, client, scheme, in.Host}
	for i, name := range originHeaders {
		header[name] = values[i : i+1 : i+1]
	}
}

// isForwarding reports whether programs take a header as a proxy's word. CGI and its heirs read an underscore as a hyphen.
func isForwarding(name string) bool {
	if strings.Contains(name, "_") {
		name = http.CanonicalHeaderKey(strings.ReplaceAll(name, "_", "-"))
	}
	switch name {
	case "Forwarded", "X-Real-Ip", "X-Client-Ip", "True-Client-Ip", "Cf-Connecting-Ip", "X-Original-Url", "X-Rewrite-Url":
		return true
	}
	return strings.HasPrefix(name, "X-Forwarded")
}
