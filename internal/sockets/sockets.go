// Package sockets has what package net leaves to its callers.
package sockets

import (
	"context"
	"net"
	"net/netip"
	"syscall"
)

// DialUnix is a transport's DialContext that reaches one Unix socket, whatever it is asked for.
func DialUnix(path string) func(ctx context.Context, network, address string) (net.Conn, error) {
	return func(ctx context.Context, _, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "unix", path)
	}
}

// IP is the address of a TCP or UDP end, and an IPv4 one even on a socket that takes IPv6 too.
func IP(end net.Addr) netip.Addr {
	return end.(interface{ AddrPort() netip.AddrPort }).AddrPort().Addr().Unmap()
}

// WithDescriptor calls a function with the descriptor of a socket or a file.
func WithDescriptor(conn syscall.Conn, use func(fd int) error) error {
	raw, err := conn.SyscallConn()
	if err != nil {
		return err
	}
	return control(raw, use)
}

func control(raw syscall.RawConn, use func(fd int) error) (err error) {
	if closed := raw.Control(func(fd uintptr) { err = use(int(fd)) }); closed != nil {
		return closed
	}
	return err
}
