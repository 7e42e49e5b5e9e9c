package install

import (
	"os"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/zero/zero/internal/must"
)

func TestControlsPortIsTheOneThatItListensOn(t *testing.T) {
	for want, flags := range map[uint16][]string{
		0: nil, 443: {"--advertise=198.51.100.7:8443", "--listen=:443"}, 7443: {"--listen=[2001:db8::1]:7443"},
	} {
		if got := (Settings{ControlFlags: flags}).ControlPort(); got != want {
			t.Errorf("%q gives %d", flags, got)
		}
	}
}

func TestOnlyProgramsLabelledAsLibrariesAreRelabelled(t *testing.T) {
	dir := t.TempDir()
	labels := map[string][2]string{
		"zero":       {"system_u:object_r:lib_t:s0\x00", "system_u:object_r:bin_t:s0\x00"},
		"containerd": {"system_u:object_r:etc_t:s0\x00", "system_u:object_r:etc_t:s0\x00"},
	}
	for name, label := range labels {
		must.Do(t, os.WriteFile(filepath.Join(dir, name), nil, 0o600))
		must.Do(t, unix.Setxattr(filepath.Join(dir, name), labelAttribute, []byte(label[0]), 0))
	}
	must.Do(t, labelPrograms(dir))
	for name, label := range labels {
		got := make([]byte, 256)
		size, err := unix.Getxattr(filepath.Join(dir, name), labelAttribute, got)
		must.Do(t, err)
		if string(got[:size]) != label[1] {
			t.Errorf("%s has %q", name, got[:size])
		}
	}
}
