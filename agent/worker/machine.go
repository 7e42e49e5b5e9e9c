package worker

import (
	"net/netip"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/zero/zero/agent/host"
	"github.com/zero/zero/agent/journal"
	"github.com/zero/zero/agent/keeper"
	"github.com/zero/zero/agent/portal"
	"github.com/zero/zero/agent/routes"
	"github.com/zero/zero/agent/storage"
	"github.com/zero/zero/client"
	"github.com/zero/zero/contract/dir"
	"github.com/zero/zero/contract/signals"
	"github.com/zero/zero/runtime/containers"
	"github.com/zero/zero/runtime/images"
	"github.com/zero/zero/runtime/sandbox"
	"github.com/zero/zero/schemas/link"
	"github.com/zero/zero/volumes/disk"
)

// Machine is what the pods of one node share.
type Machine struct {
	Layout       host.Layout
	AgentVersion string
	// FirstID is the first host ID of slot 0.
	FirstID int
	// HostPaths are those that daemons may mount, with all below them.
	HostPaths []string

	Journal journal.Journal
	Runtime *containers.Runtime
	Images  *images.Store
	Disks   *disk.Temporaries
	Storage *storage.Storage
	Keeper  *keeper.Client
	Signals *signals.Watcher
	// Routes, MTU and PublicAddress are set before any pod has a slot.
	Routes        *routes.Routes
	MTU           int
	PublicAddress netip.Addr
	Portal        portal.Portal
	// Control serves pushed images and the portal.
	Control *client.Client
	// Report takes each pod's status whenever it changes. It does not block.
	Report func(link.PodStatus)

	slots slots
}

// site is a pod as it stood at one moment, on its machine. Actions and calls work on one, beside the worker's loop.
type site struct {
	*Machine
	journal.Entry
}

func (s *site) path(parts ...string) string {
	return filepath.Join(s.Layout.Volatile(host.Pods), s.Pod.ID, filepath.Join(parts...))
}

// privatePath is in memory that is never swapped out, and holds what only one container may see.
func (s *site) privatePath(container int, parts ...string) string {
	return s.path("private", strconv.Itoa(container), filepath.Join(parts...))
}

func (s *site) sandbox() sandbox.Sandbox {
	return sandbox.Sandbox{Dir: filepath.Join(s.Layout.Volatile(host.Sandboxes), s.Pod.ID), HostID: s.FirstID + s.Slot*sandbox.IDs}
}

func (s *site) contract() dir.Dir { return dir.Dir(s.path("zaroz")) }

func (s *site) address() netip.Addr {
	if s.Slot == 0 {
		return netip.Addr{}
	}
	address := s.Node.Subnet.Masked().Addr().As4()
	address[2], address[3] = address[2]+byte(s.Slot>>8), byte(s.Slot)
	return netip.AddrFrom4(address)
}

func (s *site) hostname() string {
	name := s.Assignment.Workload + "-" + s.Assignment.UnitKey
	return strings.TrimLeft(name[max(len(name)-63, 0):], "-")
}

// logDir names the pod for log shippers. No part of the name has an underscore.
func (s *site) logDir(container ...string) string {
	a := &s.Assignment
	return filepath.Join(s.Layout.Stored(host.Logs), strings.Join([]string{a.Namespace, a.Workload, a.UnitKey, a.Pod}, "_"),
		filepath.Join(container...))
}

// PodOfLogDir is the pod that a directory of the node's logs belongs to.
func PodOfLogDir(name string) string { return name[strings.LastIndexByte(name, '_')+1:] }
