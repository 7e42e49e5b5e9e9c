package cli

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/zero/zero/client"
	"github.com/zero/zero/internal/loop"
	"github.com/zero/zero/schemas/api"
)

const backupPoll = 100 * time.Millisecond

func (a *app) backupRun() *cobra.Command {
	in := api.NewBackupTask{Kind: api.TaskBackup}
	return a.backupTask(&in, "run", "Take a backup of the whole cluster now", func(done api.BackupTask) string {
		return fmt.Sprintf("Took the backup %s in %s, which added %s to the target.", done.ID, span(done.FinishedAt.Sub(done.StartedAt)),
			byteSize(done.StoredBytes))
	})
}

func (a *app) backupCheck() *cobra.Command {
	return a.backupTask(&api.NewBackupTask{Kind: api.TaskCheck}, "check", "Read every backup back, and fail if any is damaged",
		func(api.BackupTask) string { return "Every backup was read back, and is sound." })
}

func (a *app) backupPrune() *cobra.Command {
	in := api.NewBackupTask{Kind: api.TaskPrune}
	cmd := a.backupTask(&in, "prune", "Remove the backups that the schedule does not keep", func(api.BackupTask) string {
		return "The target holds only the backups that are kept."
	})
	cmd.Flags().StringArrayVar(&in.GiveUp, "give-up", nil,
		"the `ID` of a backup whose record is damaged or missing, to remove its data; repeat it for more")
	return cmd
}

// backupTask waits for the task that is under way, starts its own, and follows that through restarts of control.
func (a *app) backupTask(in *api.NewBackupTask, verb, short string, success func(api.BackupTask) string) *cobra.Command {
	kind := in.Kind
	return a.online(&cobra.Command{Use: verb, Short: short, Example: "  zero backup " + verb}, func(ctx context.Context, _ []string) error {
		status, err := a.backupStatus(ctx)
		for err == nil && status.Running != nil {
			status, err = a.awaitBackupTask(ctx, status.Running.ID)
		}
		if err != nil {
			return err
		}
		started, err := client.Call(ctx, a.control, api.StartBackupTask, client.At(), *in)
		if err == nil {
			status, err = a.awaitBackupTask(ctx, started.ID)
		}
		if err != nil {
			return err
		}
		if kind == api.TaskBackup { // nobody waits for the prune that follows, which these would stop
			a.noteUnusableBackups(answerOrEmpty(ctx, a, api.ListBackups, client.At()))
		}
		i := slices.IndexFunc(status.Finished, func(task api.BackupTask) bool { return task.ID == started.ID })
		switch {
		case i < 0:
			return api.Errorf(api.Conflict, "the target was changed or removed during the %s", kind)
		case status.Finished[i].Error != "":
			return api.Errorf(api.Conflict, "the %s failed: %s", kind, status.Finished[i].Error)
		}
		a.result(status.Finished[i], "%s", success(status.Finished[i]))
		return nil
	})
}

// awaitBackupTask gives the status once a task is no longer under way.
func (a *app) awaitBackupTask(ctx context.Context, id string) (api.BackupStatus, error) {
	defer a.notes.endProgress()
	for ; ; loop.Sleep(ctx, backupPoll) {
		switch status, err := client.Get(ctx, a.control, api.GetBackupStatus, client.At()); {
		case ctx.Err() != nil:
			a.note(yellow, "It goes on; %s shows how it ends.", a.hint("backup", "target", "show"))
			return status, context.Cause(ctx)
		case api.Is(err, api.Unavailable):
			a.progress("Waiting for control: " + err.Error())
		case err != nil || status.Running == nil || status.Running.ID != id:
			return status, err
		case status.Running.Progress != "":
			a.progress(fmt.Sprintf("%s: %s", status.Running.Kind, status.Running.Progress))
		}
	}
}

func (a *app) backupCancel() *cobra.Command {
	return a.online(&cobra.Command{
		Use: "cancel", Short: "End the backup, check or prune that is under way", Example: "  zero backup cancel",
	}, func(ctx context.Context, _ []string) error {
		return a.remove(ctx, api.CancelBackupTask, client.At(), removal{Name: "task"}, "Cancelled it")
	})
}
