package uplink

import (
	"crypto/tls"
	"net/netip"
	"os"
	"path/filepath"
	"testing"

	"github.com/zero/zero/client"
	"github.com/zero/zero/schemas/link"
)

// Whatever a crash has left in the file, what the node notes next is there at its next start.
func FuzzControlFile(f *testing.F) {
	f.Add([]byte("1 e3b0c44298fc1c14 4.1000 10.208.0.0/22 https://b:1 https://c:1\nrest"))
	f.Fuzz(func(t *testing.T, data []byte) {
		path := filepath.Join(t.TempDir(), "control")
		if err := os.WriteFile(path, data, 0o600); err != nil {
			t.Fatal(err)
		}
		if _, err := controlFileMigrations.ParseLine(path, data); err != nil {
			return // a newer format, which no crash leaves
		}
		open := func() *ControlFile {
			m, err := (&Member{id: &identity{}, Control: client.NewWithTLS("https://a:1", "", &tls.Config{})}).OpenControlFile(path)
			if err != nil {
				t.Fatal(err)
			}
			t.Cleanup(func() { m.Close() })
			return m
		}
		first := open()
		if err := first.record(link.Update{Position: link.Position{Epoch: first.seen.Epoch, Commits: 7},
			Node: &link.Node{Subnet: netip.MustParsePrefix("10.208.0.0/22")}}); err != nil {
			t.Fatal(err)
		}
		if seen := open().seen; seen != first.seen {
			t.Fatalf("it noted %v, and read %v", first.seen, seen)
		}
	})
}
