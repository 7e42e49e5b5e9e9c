package routes_test

import (
	"testing"

	"golang.zx2c4.com/wireguard/wgctrl"

	"github.com/zero/zero/network/mesh"
)

// Sessions counts the peers that the node has shaken hands with.
func (n *Node) Sessions(_ None, count *int) error {
	client, err := wgctrl.New()
	if err != nil {
		return err
	}
	defer client.Close()
	device, err := client.Device(mesh.LinkName)
	if err != nil {
		return err
	}
	for _, peer := range device.Peers {
		if !peer.LastHandshakeTime.IsZero() {
			*count++
		}
	}
	return nil
}

func TestANodeThatHasLostItsSessionsMakesNewOnesUnasked(t *testing.T) {
	l := newLab(t, 2, "")
	a, b := l.nodes[0], l.nodes[1]
	web := l.service("web", 1, 0)
	client := a.pod("client", reaching("web"))
	b.pod("far", serving("web"))
	// b has the last word, so a awaits no answer and will not notice by itself.
	client.expect("udp", web, "far")
	b.call("RestartKeeper", None{}, nil)
	eventually(t, "b has a session", func() bool {
		var count int
		b.call("Sessions", None{}, &count)
		return count == 1
	})
	client.expect("tcp", web, "far")
}
