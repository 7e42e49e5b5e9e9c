package systemd

import (
	"context"
	"net"
	"path/filepath"
	"testing"
)

func TestTheWatchdogIsFedOnlyByHealth(t *testing.T) {
	manager, err := net.ListenPacket("unixgram", filepath.Join(t.TempDir(), "notify"))
	if err != nil {
		t.Fatal(err)
	}
	defer manager.Close()
	t.Setenv("NOTIFY_SOCKET", manager.LocalAddr().String())
	t.Setenv("WATCHDOG_USEC", "4000")
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	asked, answers := make(chan struct{}), make(chan string)
	go NotifyReadyAndWatch(ctx, func() string {
		asked <- struct{}{}
		return <-answers
	})
	hear := func(want string) {
		t.Helper()
		message := make([]byte, 4096)
		if size, _, err := manager.ReadFrom(message); string(message[:size]) != want {
			t.Fatalf("heard %q, %v; want %q", message[:size], err, want)
		}
	}
	hear("READY=1")
	<-asked
	answers <- "well\nMAINPID=1"
	hear("WATCHDOG=1\nSTATUS=well MAINPID=1")
	<-asked
	notify("MARK=stuck")
	hear("MARK=stuck")
	cancel()
	answers <- "late"
	hear("WATCHDOG=1\nSTATUS=late")
	hear("STOPPING=1")
}
