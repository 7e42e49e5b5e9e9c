package uplink

import (
	"crypto/tls"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/zero/zero/client"
	"github.com/zero/zero/internal/must"
	"github.com/zero/zero/schemas/link"
)

func TestANodeRefusesAnOldEpochOfItsOwnClusterAlone(t *testing.T) {
	path := filepath.Join(t.TempDir(), "control")
	open := func(ca string) *ControlFile {
		m, err := (&Member{id: &identity{CA: ca}, Control: client.NewWithTLS("https://a:1", "", &tls.Config{})}).OpenControlFile(path)
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { m.Close() })
		return m
	}
	at := func(epoch, commits int64, controls ...string) link.Update {
		return link.Update{Position: link.Position{Epoch: epoch, Commits: commits},
			Node: &link.Node{Subnet: netip.MustParsePrefix("10.208.0.0/22"), Controls: controls}}
	}
	m := open("first")
	for _, update := range []link.Update{at(4, 1000, "https://b:1", "https://c:1"), at(5, 2, "https://b:1")} {
		if err := m.record(update); err != nil {
			t.Fatal(err)
		}
	}
	m = open("first")
	if got := fmt.Sprint(m.query(), m.control.URLs()); got != "map[seen:[5.2] subnet:[10.208.0.0/22]] [https://a:1 https://b:1]" {
		t.Errorf("after a restart: %s", got)
	}
	if m.record(at(4, 1001)) == nil {
		t.Error("a process that was replaced is heard")
	}
	m = open("second")
	if len(m.control.URLs()) != 1 || m.record(at(1, 1)) != nil {
		t.Error("another cluster is judged by the first one's epoch")
	}
}

func TestTheControlFileOpensInFormat1AndANewerOneIsRefused(t *testing.T) {
	path := filepath.Join(t.TempDir(), "control")
	member := &Member{id: &identity{}, Control: client.NewWithTLS("https://a:1", "", &tls.Config{})}
	must.Do(t, os.WriteFile(path, []byte("1 e3b0c44298fc1c14 4.1000 10.208.0.0/22 https://b:1\nhttps://c:1\n"), 0o600))
	file, err := member.OpenControlFile(path)
	must.Do(t, err)
	defer file.Close()
	got := fmt.Sprint(file.query(), member.Control.URLs())
	if got != "map[seen:[4.1000] subnet:[10.208.0.0/22]] [https://a:1 https://b:1]" {
		t.Errorf("format 1 gives %s", got)
	}
	must.Do(t, os.WriteFile(path, []byte("99 anything\n"), 0o600))
	if _, err := member.OpenControlFile(path); err == nil || !strings.Contains(err.Error(), "has format 99") {
		t.Errorf("a newer format gives %v", err)
	}
}
