package sockets

import "syscall"

// FreeBind is a net.ListenConfig's Control for an address that the machine may not have yet.
func FreeBind(_, _ string, raw syscall.RawConn) error {
	return control(raw, func(fd int) error { return syscall.SetsockoptInt(fd, syscall.IPPROTO_IP, syscall.IP_FREEBIND, 1) })
}
