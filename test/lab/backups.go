package lab

import (
	"errors"
	"fmt"
	"net/http"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/zero/zero/client"
	"github.com/zero/zero/internal/must"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/test/lab/sealed"
)

// SetBackupTarget sets a new target, and gives its recovery key.
func (z *Zero) SetBackupTarget(location api.BackupLocation) string {
	z.t.Helper()
	return Call(z, api.SetBackupTarget, client.At(), api.NewBackupTarget{Location: location}).RecoveryKey
}

// WaitBackupsIdle waits, through restarts of control, until no backup, check or prune is under way.
func (z *Zero) WaitBackupsIdle() api.BackupStatus {
	z.t.Helper()
	return z.waitBackups(func(api.BackupTask) bool { return true })
}

func (z *Zero) waitBackups(while func(running api.BackupTask) bool) (status api.BackupStatus) {
	z.t.Helper()
	z.Eventually(func() (err error) {
		status, err = client.Get(z.t.Context(), z.Client, api.GetBackupStatus, client.At())
		if err == nil && status.Running != nil && while(*status.Running) {
			err = fmt.Errorf("a task is under way: %+v", *status.Running)
		}
		return err
	})
	return status
}

// StartBackupTask starts one once there is no other.
func (z *Zero) StartBackupTask(kind api.BackupTaskKind) api.BackupTask {
	z.t.Helper()
	z.WaitBackupsIdle()
	return Call(z, api.StartBackupTask, client.At(), api.NewBackupTask{Kind: kind})
}

// WaitBackupTask waits until a task has finished, well or not, and returns it.
func (z *Zero) WaitBackupTask(task api.BackupTask) api.BackupTask {
	z.t.Helper()
	finished := z.waitBackups(func(running api.BackupTask) bool { return running.ID == task.ID }).Finished
	return finished[slices.IndexFunc(finished, func(other api.BackupTask) bool { return other.ID == task.ID })]
}

// WholeBackup takes a backup, which must be whole.
func (z *Zero) WholeBackup() api.BackupTask {
	z.t.Helper()
	taken := z.WaitBackupTask(z.StartBackupTask(api.TaskBackup))
	if taken.Error != "" {
		z.Fatalf("the backup: %s", taken.Error)
	}
	return taken
}

// Backups lists those in the target.
func (z *Zero) Backups() []api.Backup {
	z.t.Helper()
	return Call(z, api.ListBackups, client.At(), api.None{}).Backups
}

// Run runs a command to its end with further variables, and gives what it printed. It must succeed.
func Run(t T, cmd *exec.Cmd, env ...string) string {
	t.Helper()
	var complaint strings.Builder
	cmd.Env, cmd.Stderr = append(cmd.Env, env...), &complaint
	output, err := cmd.Output()
	if err != nil {
		t.Fatalf("%q: %v: %s%s", cmd.Args, err, output, &complaint)
	}
	return string(output)
}

// StorageAddress is where a StorageFront listens.
const StorageAddress = "127.0.0.1:3900"

// StorageFront stands before an S3 server, so that a test can act at a step of a backup.
type StorageFront struct {
	next http.Handler
	trap atomic.Pointer[trap]
}

type trap struct {
	Step
	sprung, release chan struct{}
}

// NewStorageFront makes one.
func NewStorageFront(next http.Handler) *StorageFront { return &StorageFront{next: next} }

// ListenOn serves at StorageAddress on a host, until the test ends.
func (f *StorageFront) ListenOn(t T, host *sealed.Host) {
	t.Helper()
	listener, err := host.Listen("tcp", StorageAddress)
	must.Do(t, err)
	server := &http.Server{Handler: f}
	go server.Serve(listener) //nolint:errcheck // it ends with Close
	t.Cleanup(func() { server.Close() })
}

func (f *StorageFront) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	set := f.trap.Load()
	if set == nil || r.Method != set.Method || !regexp.MustCompile(set.Pattern).MatchString(r.URL.Path) ||
		!f.trap.CompareAndSwap(set, nil) {
		f.next.ServeHTTP(w, r)
		return
	}
	if set.Served {
		f.next.ServeHTTP(w, r) // a short answer stays in the buffer
	}
	close(set.sprung)
	<-set.release
	if !set.Served {
		f.next.ServeHTTP(w, r)
	}
}

// Step is the first request with a method whose path matches a pattern.
// If it is Served, the server has acted on it, and its answer is yet to go.
type Step struct {
	Method, Pattern string
	Served          bool
}

// At calls begin, holds a step that follows, and meanwhile calls act.
func (f *StorageFront) At(t T, step Step, begin, act func()) {
	t.Helper()
	set := &trap{step, make(chan struct{}), make(chan struct{})}
	defer close(set.release)
	f.trap.Store(set)
	begin()
	Eventually(t, func() error {
		select {
		case <-set.sprung:
			return nil
		default:
			return fmt.Errorf("no request was %+v", step)
		}
	})
	act()
}

// WaitAgent waits until the agent of a zero dev answers a call of control's.
func (z *Zero) WaitAgent() {
	z.t.Helper()
	z.Eventually(func() error {
		node, err := client.Get(z.t.Context(), z.Client, api.GetNode, client.At("dev"))
		if err == nil && !node.Connected {
			return errors.New("the node is not connected")
		}
		_, err = client.Get(z.t.Context(), z.Client, api.GetNodeUsage, client.At("dev"))
		return err
	})
}
