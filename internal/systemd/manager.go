package systemd

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"strings"

	"github.com/coreos/go-systemd/v22/dbus"
	"github.com/coreos/go-systemd/v22/util"
)

// Manager is a connection to systemd. It needs root, and no D-Bus daemon.
type Manager struct{ conn *dbus.Conn }

// Connect reaches the machine's systemd.
func Connect(ctx context.Context) (Manager, error) {
	if !util.IsRunningSystemd() {
		return Manager{}, errors.New("this machine does not run systemd: " +
			"have its own service manager run zero control and zero agent, or try zero dev")
	}
	conn, err := dbus.NewSystemdConnectionContext(ctx)
	if err != nil {
		return Manager{}, fmt.Errorf("cannot reach systemd: %w", err)
	}
	return Manager{conn}, nil
}

// Close ends the connection.
func (m Manager) Close() { m.conn.Close() }

// HostIsStopping reports whether the machine is shutting down.
func (m Manager) HostIsStopping(ctx context.Context) (bool, error) {
	state, err := m.conn.SystemStateContext(ctx)
	return err == nil && state.Value.Value() == "stopping", err
}

// Service is how a service stands.
type Service struct {
	// PID is 0 while it does not run.
	PID    int
	Status string
}

// Service looks a service up. One that is unknown does not run.
func (m Manager) Service(ctx context.Context, unit string) Service {
	properties, _ := m.conn.GetUnitTypePropertiesContext(ctx, unit, "Service")
	pid, _ := properties["MainPID"].(uint32)
	status, _ := properties["StatusText"].(string)
	return Service{int(pid), status}
}

// Reload has systemd read the units' files again.
func (m Manager) Reload(ctx context.Context) error { return m.conn.ReloadContext(ctx) }

// Enable has a unit start at boot.
func (m Manager) Enable(ctx context.Context, unit string) error {
	_, _, err := m.conn.EnableUnitFilesContext(ctx, []string{unit}, false, false)
	return err
}

// Disable undoes Enable, stops the unit and forgets that it ever failed.
func (m Manager) Disable(ctx context.Context, unit string) error {
	if _, err := m.conn.DisableUnitFilesContext(ctx, []string{unit}, false); err != nil {
		return err
	}
	err := m.await(ctx, unit, m.conn.StopUnitContext)
	_ = m.conn.ResetFailedUnitContext(ctx, unit) // one that has not failed is unloaded by now
	return err
}

// Start returns once a unit is ready.
func (m Manager) Start(ctx context.Context, unit string) error {
	return m.await(ctx, unit, m.conn.StartUnitContext)
}

// Restart is Start, after stopping the unit if it runs.
func (m Manager) Restart(ctx context.Context, unit string) error {
	return m.await(ctx, unit, m.conn.RestartUnitContext)
}

func (m Manager) await(ctx context.Context, unit string, queue func(context.Context, string, string, chan<- string) (int, error)) error {
	done := make(chan string, 1)
	if _, err := queue(ctx, unit, "replace", done); err != nil {
		return fmt.Errorf("%s: %w", unit, err)
	}
	select {
	case <-ctx.Done():
		return context.Cause(ctx)
	case result := <-done:
		if result != "done" {
			return fmt.Errorf("%s: %s. %s", unit, result, JournalTail(ctx, unit))
		}
		return nil
	}
}

// JournalTail quotes the end of a unit's journal.
func JournalTail(ctx context.Context, unit string) string {
	lines, _ := exec.CommandContext(ctx, "journalctl", "--unit", unit, "--lines", "8", "--output", "cat").Output()
	return fmt.Sprintf("`journalctl -u %s` ends with:\n%s", unit, strings.TrimSpace(string(lines)))
}
