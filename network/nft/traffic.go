package nft

import (
	"fmt"
	"net/netip"
	"time"

	"github.com/ti-mo/conntrack"
	"github.com/ti-mo/netfilter"

	"github.com/zero/zero/schemas/link"
)

// The states of a tracked TCP connection in which at least one end may still send, as the kernel's enum tcp_conntrack numbers them.
const (
	tcpEstablished = 3
	tcpCloseWait   = 5
)

// Flow is a tracked connection that both ends have taken part in. The kernel lists one for at least ten seconds after its end.
type Flow struct {
	ID uint32
	// From dialled To at Port, and Target answers.
	From, To netip.Addr
	FromPort uint16
	Port     link.Port
	Target   netip.AddrPort
	Open     bool
}

// MaxFlowsPause is the longest pause between two calls of Flows in which no flow comes and goes unseen.
const MaxFlowsPause = 8 * time.Second

// PauseAfterFlows is how long to wait after a call of Flows that took some time, so that such calls take a twentieth of a core.
func PauseAfterFlows(took time.Duration) time.Duration { return min(20*took, MaxFlowsPause) }

// Flows lists those of IPv4 whose destination was translated, or else all. Any goroutine may call it.
func (t *Table) Flows(translatedOnly bool) ([]Flow, error) {
	status := conntrack.StatusSeenReply
	if translatedOnly {
		status |= conntrack.StatusDstNAT
	}
	tracked, err := t.tracker.DumpFilter(conntrack.NewFilter().Family(netfilter.ProtoIPv4).Status(status), nil)
	if err != nil {
		return nil, fmt.Errorf("listing tracked connections: %w", err)
	}
	flows := make([]Flow, 0, len(tracked))
	for _, f := range tracked {
		sent, reply, tcp := f.TupleOrig, f.TupleReply, f.ProtoInfo.TCP
		if !f.Status.SeenReply() || tcp != nil && !f.Status.Assured() { // such as a scan that never finishes its handshakes
			continue
		}
		flows = append(flows, Flow{
			ID: f.ID, From: sent.IP.SourceAddress, FromPort: sent.Proto.SourcePort, To: sent.IP.DestinationAddress,
			Port:   portOf(sent.Proto.Protocol, sent.Proto.DestinationPort),
			Target: netip.AddrPortFrom(reply.IP.SourceAddress, reply.Proto.SourcePort),
			Open:   tcp == nil || tcp.State >= tcpEstablished && tcp.State <= tcpCloseWait,
		})
	}
	return flows, nil
}
