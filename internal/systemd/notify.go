// Package systemd speaks to the service manager: as a service, and as the one who installs services.
package systemd

import (
	"context"
	"os"
	"time"

	"github.com/coreos/go-systemd/v22/daemon"

	"github.com/zero/zero/internal/loop"
)

const statusInterval = 5 * time.Second

// IsService reports whether a service manager waits to hear from this process.
func IsService() bool { return os.Getenv("NOTIFY_SOCKET") != "" }

// NotifyReadyAndWatch says that the service is ready. Until the context ends it sends each result of health as the status,
// and pings the watchdog. So systemd restarts a service whose health blocks.
func NotifyReadyAndWatch(ctx context.Context, health func() string) {
	if !IsService() {
		return
	}
	longest := statusInterval
	if watchdog, _ := daemon.SdWatchdogEnabled(false); watchdog > 0 {
		longest = min(longest, watchdog/4)
	}
	notify(daemon.SdNotifyReady)
	defer notify(daemon.SdNotifyStopping)
	// Most changes of status come in the first moments.
	for pause := 50 * time.Millisecond; ; pause = min(pause*3/2, longest) {
		notify(daemon.SdNotifyWatchdog + "\nSTATUS=" + oneLine(health()))
		if !loop.Sleep(ctx, pause) {
			return
		}
	}
}

func notify(state string) { _, _ = daemon.SdNotify(false, state) } // a failure trips the watchdog

// oneLine keeps a status from passing for further assignments.
func oneLine(text string) string {
	line := []rune(text)
	for i, r := range line {
		if r < ' ' {
			line[i] = ' '
		}
	}
	return string(line[:min(len(line), 500)])
}
