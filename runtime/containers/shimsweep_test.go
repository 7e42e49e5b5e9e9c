package containers

import (
	"net"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
)

func TestTheSweepKnowsAShimByItsSocket(t *testing.T) {
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	dir, err := os.MkdirTemp("/tmp", "") // a socket's path must be short
	must(err)
	defer os.RemoveAll(dir)
	daemon := Daemon{State: dir}
	must(os.Mkdir(daemon.shimSockets(), 0o700))
	// start runs a stand-in for a shim, which lives until its input ends.
	start := func(name, id string) (socket string, killed func() bool) {
		socket = strings.TrimPrefix(daemon.shimAddress(t.Context(), name), "unix://")
		listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: socket})
		must(err)
		listener.SetUnlinkOnClose(false)
		defer listener.Close()
		file, err := listener.File()
		must(err)
		defer file.Close()
		cmd := exec.Command("sh", "-c", "echo; read line", "sh", "-id", id, "-address", daemon.Socket())
		cmd.ExtraFiles = []*os.File{file}
		input, err := cmd.StdinPipe()
		must(err)
		output, err := cmd.StdoutPipe()
		must(err)
		must(cmd.Start())
		_, err = output.Read(make([]byte, 1))
		must(err)
		return socket, func() bool {
			_, _ = input.Close(), cmd.Wait()
			return cmd.ProcessState.Sys().(syscall.WaitStatus).Signaled()
		}
	}
	var s shims
	s.adopt("second", "pod", "family", "first")
	needed, successorKilled := start("first", "second")
	forgotten, strayKilled := start("forgotten", "forgotten")

	s.sweep(t.Context(), daemon)
	if _, err := os.Stat(needed); successorKilled() || err != nil {
		t.Errorf("a shim that took a dead one's place was swept: %v", err)
	}
	if _, err := os.Stat(forgotten); !strayKilled() || err == nil {
		t.Errorf("a shim that nothing needs, or its socket, is left: %v", err)
	}
}

// Shims outlive an upgrade. If a new containerd named their sockets otherwise, the sweep would take them all for strays.
func TestAShimsAddressIsWhatEarlierReleasesGaveIt(t *testing.T) {
	const want = "unix:///run/x/s/b8dbe45eb63aaebf4e514d49df5f6f2e97c66ac7494c2cf7df5218a84b69b4f1"
	if got := (Daemon{State: "/run/x"}).shimAddress(t.Context(), "first"); got != want {
		t.Errorf("got %s", got)
	}
}
