// Package proxy runs the node's ingress proxy as an unprivileged process that outlives the agent.
// Run is that process, and a Manager is the agent's side of it.
package proxy

import (
	"net/netip"

	"github.com/zero/zero/network/ingress"
	"github.com/zero/zero/schemas/link"
)

// The agent and a proxy exchange lines of JSON over a Unix socket. Each end passes over fields that it does not know,
// since a proxy from before an upgrade goes on draining under the new agent.

// protocol is the first byte that a proxy sends. It comes with the listening sockets, unless the proxy has stopped accepting.
const protocol = 1

// maxEventBytes bounds one line from a proxy.
const maxEventBytes = 16 << 20

// Command is a message from the agent to a proxy. To add a kind, add a field here and act on it in server.execute.
type Command struct {
	// Change comes with its Version. The first of a session is a snapshot, and a new proxy accepts connections once it has that.
	Change  *ingress.Change `json:"change,omitzero"`
	Version uint64          `json:"version,omitzero"`
	// Drain has the proxy stop accepting, and exit once its connections have ended. Exit waits only for those with a request.
	Drain bool `json:"drain,omitzero"`
	Exit  bool `json:"exit,omitzero"`
	// Count has the proxy send its Counts at once, and then Counted.
	Count bool `json:"count,omitzero"`
}

// Event is a message from a proxy to the agent. A proxy faces the internet, so check and bound whatever is taken from one.
// To add a kind, add a field here, send it from a goroutine that server.serveAgent starts, and read it in Config.OnEvent.
type Event struct {
	// Applied is the Version of the change that is now in force.
	Applied uint64 `json:"applied,omitzero"`
	// Error says what part of that change was unusable.
	Error string `json:"error,omitzero"`
	// Demands replaces what the proxy has last said of the load on services that scale or wake.
	Demands *link.Demands `json:"demands,omitzero"`
	// Unfinished, unless nil, is what ingress.Proxy.Unfinished now gives. It comes with Applied, and whenever it shrinks.
	Unfinished []netip.Addr `json:"unfinished,omitzero"`
	// Counts are what it has answered since it last sent any. The agent keeps the sums, so those outlast a proxy.
	Counts  []ingress.RouteCounts `json:"counts,omitzero"`
	Counted bool                  `json:"counted,omitzero"`
	Access  *AccessBatch          `json:"access,omitzero"`
	// Last means that it is about to exit, and has sent all its counts and lines.
	Last bool `json:"last,omitzero"`
}
