package uplink

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"slices"
	"strings"

	"github.com/zero/zero/client"
	"github.com/zero/zero/internal/stored"
	"github.com/zero/zero/schemas/link"
)

// controlFileMigrations are those of the file, whose words are the format, the cluster, a position, a subnet and URLs.
var controlFileMigrations stored.Migrations

// ControlFile is what a node keeps of control between sessions: the addresses of its processes, and its store's latest position.
// With that the node refuses a process that has been replaced, and lets a restored store find that it is behind.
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
	text, err := os.ReadFile(path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	words, err := controlFileMigrations.ParseLine(path, text)
	if err != nil {
		return nil, err
	}
	file, err := os.OpenFile(path, os.O_CREATE|os.O_WRONLY, 0o600)
	if err != nil {
		return nil, err
	}
	ca := sha256.Sum256([]byte(member.id.CA))
	f := &ControlFile{file: file, control: member.Control, given: member.Control.URLs(), cluster: hex.EncodeToString(ca[:8])}
	if len(words) >= 3 && words[0] == f.cluster {
		f.seen, f.subnet, f.urls = link.ParsePosition(words[1]), words[2], words[3:]
	}
	f.control.AlsoAt(slices.Concat(f.given, f.urls))
	return f, nil
}

// Close closes the file.
func (f *ControlFile) Close() error { return f.file.Close() }

// query is what a session starts with.
func (f *ControlFile) query() url.Values {
	return url.Values{link.PositionParameter: {f.seen.String()}, link.SubnetParameter: {f.subnet}}
}

// record saves an update before the node acts on it. Only a new epoch or address waits for the disk.
func (f *ControlFile) record(update link.Update) error {
	if update.Position.Epoch < f.seen.Epoch {
		return fmt.Errorf("this control process has the epoch %d, and the node has followed the later %d",
			update.Position.Epoch, f.seen.Epoch)
	}
	durable := update.Position.Epoch > f.seen.Epoch
	if node := update.Node; node != nil && (node.Subnet.String() != f.subnet || !slices.Equal(node.Controls, f.urls)) {
		f.subnet, f.urls, durable = node.Subnet.String(), node.Controls, true
		f.control.AlsoAt(slices.Concat(f.given, f.urls))
	}
	if update.Position.Compare(f.seen) > 0 {
		f.seen = update.Position
	}
	line := fmt.Appendln(nil, controlFileMigrations.Format(), f.cluster, f.seen, f.subnet, strings.Join(f.urls, " "))
	_, err := f.file.WriteAt(line, 0)
	if err == nil && durable { // a full disk must not stop the node from following control
		_ = f.file.Sync()
	}
	return nil
}
