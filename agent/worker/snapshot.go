package worker

import (
	"net/netip"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/zero/zero/agent/bridge"
	"github.com/zero/zero/agent/host"
	"github.com/zero/zero/agent/journal"
	"github.com/zero/zero/contract/dir"
	"github.com/zero/zero/runtime/sandbox"
)

// Host is what a pod's paths, IDs and addresses derive from.
type Host struct {
	Layout host.Layout
	// FirstID is the first host ID of slot 0.
	FirstID int
	// PublicAddress is where clients reach the node's public ports.
	PublicAddress netip.Addr
}

// snapshot is an immutable copy of a pod's journal entry. Actions, watches and calls read one, since they run outside the worker's loop.
type snapshot struct {
	*Host
	journal.Entry
}

func (s *snapshot) path(parts ...string) string {
	return filepath.Join(s.Layout.Volatile(host.Pods), s.Pod.ID, filepath.Join(parts...))
}

// privatePath is in memory that is never swapped out, and holds what only one container may see.
func (s *snapshot) privatePath(container int, parts ...string) string {
	return s.path("private", strconv.Itoa(container), filepath.Join(parts...))
}

func (s *snapshot) sandbox() sandbox.Sandbox {
	return sandbox.Sandbox{Dir: filepath.Join(s.Layout.Volatile(host.Sandboxes), s.Pod.ID), HostID: s.FirstID + s.Slot*sandbox.IDs}
}

func (s *snapshot) contract() dir.Dir { return dir.Dir(s.path("zaroz")) }

func (s *snapshot) bridged() bridge.Pod {
	return bridge.Pod{Sandbox: s.sandbox(), Contract: s.contract(), Socket: s.path("agones.sock")}
}

func (s *snapshot) address() netip.Addr {
	if s.Slot == 0 {
		return netip.Addr{}
	}
	address := s.Node.Subnet.Masked().Addr().As4()
	address[2], address[3] = address[2]+byte(s.Slot>>8), byte(s.Slot)
	return netip.AddrFrom4(address)
}

func (s *snapshot) hostname() string {
	if names := s.Pod.Spec.Hostnames; len(names) > 0 {
		return names[0]
	}
	name := s.Assignment.Workload + "-" + s.Assignment.UnitKey
	return strings.TrimLeft(name[max(len(name)-63, 0):], "-")
}
