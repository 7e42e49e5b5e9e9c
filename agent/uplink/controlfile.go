package uplink

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"io"
	"net/url"
	"os"
	"slices"
	"strings"

	"github.com/zero/zero/client"
	"github.com/zero/zero/schemas/link"
)

// controlFileFormat is the first word of the file. The others are the cluster, a position, a subnet and URLs.
const controlFileFormat = "1"

// ControlFile is what a node keeps of control between sessions: where its processes are, and how far its store has come.
// With that it refuses a process that has been replaced, and shows a restored store that it is behind.
type ControlFile struct {
	file    *os.File
	control *client.Client
	given   []string
	cluster string
	seen    link.Position
	subnet  string
	urls    []string
}

// OpenControlFile reads the file, and tells the client the addresses in it.
// A file that a crash has torn, or that is about another cluster, counts as empty.
func (member *Member) OpenControlFile(path string) (*ControlFile, error) {
	file, err := os.OpenFile(path, os.O_CREATE|os.O_RDWR, 0o600)
	if err != nil {
		return nil, err
	}
	ca := sha256.Sum256([]byte(member.id.CA))
	m := &ControlFile{file: file, control: member.Control, given: member.Control.URLs(), cluster: hex.EncodeToString(ca[:8])}
	text, err := io.ReadAll(file)
	line, _, whole := strings.Cut(string(text), "\n")
	if words := strings.Fields(line); whole && len(words) >= 4 && words[0] == controlFileFormat && words[1] == m.cluster {
		m.seen, m.subnet, m.urls = link.ParsePosition(words[2]), words[3], words[4:]
	}
	m.control.AlsoAt(slices.Concat(m.given, m.urls))
	return m, err
}

// Close closes the file.
func (m *ControlFile) Close() error { return m.file.Close() }

// query is what a session starts with.
func (m *ControlFile) query() url.Values {
	return url.Values{link.PositionParameter: {m.seen.String()}, link.SubnetParameter: {m.subnet}}
}

// record notes an update before the node acts on it. Only a new epoch or address waits for the disk.
func (m *ControlFile) record(update link.Update) error {
	if update.Position.Epoch < m.seen.Epoch {
		return fmt.Errorf("this control process has the epoch %d, and the node has followed the later %d",
			update.Position.Epoch, m.seen.Epoch)
	}
	durable := update.Position.Epoch > m.seen.Epoch
	if node := update.Node; node != nil && (node.Subnet.String() != m.subnet || !slices.Equal(node.Controls, m.urls)) {
		m.subnet, m.urls, durable = node.Subnet.String(), node.Controls, true
		m.control.AlsoAt(slices.Concat(m.given, m.urls))
	}
	if update.Position.Compare(m.seen) > 0 {
		m.seen = update.Position
	}
	// A full disk must not keep the node from hearing control.
	if _, err := m.file.WriteAt(fmt.Appendln(nil, controlFileFormat, m.cluster, m.seen, m.subnet, strings.Join(m.urls, " ")), 0); err == nil &&
		durable {
		_ = m.file.Sync()
	}
	return nil
}
