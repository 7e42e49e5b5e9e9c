package api

import (
	"fmt"
	"time"
)

// The routes of the backups in a target. Retention bounds their lists, so those have no pages.
var (
	GetBackupStatus = route[None, BackupStatus]("getBackupStatus", get, "/v1/backup-target", 200,
		"Get where backups go, their policy, and how they are going.")
	SetBackupTarget = route[NewBackupTarget, BackupStatus]("setBackupTarget", put, "/v1/backup-target", 200,
		"Back the cluster up to S3-compatible storage or a directory from now on.")
	RemoveBackupTarget = route[None, None]("removeBackupTarget", del, "/v1/backup-target", 204,
		"Stop backing up, and leave the target as it is.")
	SetBackupPolicy = route[BackupPolicy, BackupStatus]("setBackupPolicy", put, "/v1/backup-target/policy", 200,
		"Set when backups are taken and checked, and which are kept.")
	StartBackupTask = route[NewBackupTask, BackupTask]("startBackupTask", post, "/v1/backup-target/task", 202,
		"Take a backup, check the backups or prune them. It goes on without the caller.")
	CancelBackupTask = route[None, None]("cancelBackupTask", del, "/v1/backup-target/task", 204, "End the task that is under way.")

	ListBackups       = route[None, Backups]("listBackups", get, "/v1/backups", 200, "List the backups that the target holds.")
	GetBackup         = route[None, BackupContents]("getBackup", get, "/v1/backups/{name}", 200, "Get a backup with its volumes.")
	ListVolumeBackups = route[None, VolumeBackups]("listVolumeBackups", get, volumePath+"/backups", 200,
		"List the backups of a volume, even a deleted one.")
	RestoreVolumeBackup = route[BackupRestore, Operation]("restoreVolumeBackup", post, volumePath+"/restore-backup", 202,
		"Make a volume of a backup's files, or replace its content with them.")
)

// BackupLocation says where backups are kept, and how to get in.
type BackupLocation struct {
	// URL is s3:https://HOST/BUCKET/PREFIX, or the absolute path of a directory on control's machine.
	URL string `json:"url" jsonschema:"maxLength=1024"`
	// AccessKeyID and SecretAccessKey are for S3. They are stored encrypted, and never shown again.
	AccessKeyID     string `json:"access_key_id,omitzero" jsonschema:"maxLength=1024"`
	SecretAccessKey string `json:"secret_access_key,omitzero" jsonschema:"maxLength=1024"`
	// Region is for S3. Default: us-east-1, or the one that the server asks for.
	Region string `json:"region,omitzero" jsonschema:"maxLength=64"`
}

// NewBackupTarget asks for backups to go to a location.
type NewBackupTarget struct {
	Location BackupLocation `json:"location"`
	// RecoveryKey is needed for a location that holds this cluster's backups, unless control has it already.
	RecoveryKey string `json:"recovery_key,omitzero" jsonschema:"maxLength=256"`
	// TakeOver lets a restored cluster write to the location, which the cluster that it was restored from then no longer may.
	TakeOver bool `json:"take_over,omitzero"`
}

// BackupPolicy says when backups are taken and checked, and which are kept.
type BackupPolicy struct {
	// Schedule and CheckSchedule are five cron fields, or a name such as @daily, in TimeZone.
	Schedule      string `json:"schedule" jsonschema:"maxLength=1024"`
	CheckSchedule string `json:"check_schedule" jsonschema:"maxLength=1024"`
	TimeZone      string `json:"time_zone" jsonschema:"maxLength=128"`
	// KeepLast keeps so many of the newest backups.
	KeepLast int `json:"keep_last" jsonschema:"minimum=1,maximum=200"`
	// KeepDaily, KeepWeekly and KeepMonthly keep the last backup of so many of the newest days, weeks and months that have one.
	KeepDaily   int `json:"keep_daily" jsonschema:"maximum=400"`
	KeepWeekly  int `json:"keep_weekly" jsonschema:"maximum=200"`
	KeepMonthly int `json:"keep_monthly" jsonschema:"maximum=200"`
}

// BackupStatus is where backups go, and how they are going.
type BackupStatus struct {
	// URL is empty if no target is set, and then so is the rest.
	URL string `json:"url"`
	// RecoveryKey opens every backup in the target. Only the answer that makes it has it.
	RecoveryKey string `json:"recovery_key,omitzero"`
	// ReadOnly means that the cluster was restored, and takes no backups until it has taken the target over or has another.
	ReadOnly bool         `json:"read_only,omitzero"`
	Policy   BackupPolicy `json:"policy,omitzero"`
	// NextAt is when the next backup is due.
	NextAt time.Time `json:"next_at,omitzero"`
	// WholeAt is when the last whole backup was taken.
	WholeAt time.Time `json:"whole_at,omitzero"`
	// Running is the task under way.
	Running *BackupTask `json:"running,omitzero"`
	// Finished has the last task of each kind.
	Finished []BackupTask `json:"finished,omitempty"`
	// Warnings name the nodes whose volumes cannot be backed up.
	Warnings []string `json:"warnings,omitempty"`
}

// NewBackupTask asks for a task.
type NewBackupTask struct {
	Kind BackupTaskKind `json:"kind"`
	// GiveUp names backups whose records are damaged or missing, so that a prune removes their data.
	GiveUp []string `json:"give_up,omitempty" jsonschema:"maxItems=1000"`
}

// BackupTask is work on the target. There is one at a time.
type BackupTask struct {
	// ID is also that of the backup that it takes.
	ID   string         `json:"id"`
	Kind BackupTaskKind `json:"kind"`
	// By is the name of the token that asked for it. A scheduled task has none.
	By         string    `json:"by,omitzero"`
	StartedAt  time.Time `json:"started_at"`
	FinishedAt time.Time `json:"finished_at,omitzero"`
	// Attempts is more than 1 if a restart of control has cut it short.
	Attempts int `json:"attempts"`
	// Progress says in words how far an unfinished one has come.
	Progress string `json:"progress,omitzero"`
	// Error says why it failed, or why the backup is not whole.
	Error string `json:"error,omitzero"`
	// StoredBytes is what a backup has added to the target.
	StoredBytes int64 `json:"stored_bytes,omitzero"`
}

// BackupTaskKind is what a task does.
type BackupTaskKind string

// The kinds of task.
const (
	TaskBackup BackupTaskKind = "backup"
	TaskCheck  BackupTaskKind = "check" // reads the backups back
	TaskPrune  BackupTaskKind = "prune" // removes what the policy does not keep
)

// Backups lists backups, oldest first.
type Backups struct {
	Backups []Backup `json:"backups"`
	// Damaged and Missing are the ids of further backups, which cannot be restored since their records are so.
	Damaged []string `json:"damaged,omitempty"`
	Missing []string `json:"missing,omitempty"`
}

// Backup is control's store, its pushed images and the volumes, as the target holds them.
type Backup struct {
	ID      string    `json:"id"`
	TakenAt time.Time `json:"taken_at"`
	// Whole means that no volume failed.
	Whole bool `json:"whole"`
	// Volumes counts those that it holds, and Failed those that it lacks, or whose settings.backup.before failed.
	Volumes int `json:"volumes"`
	Failed  int `json:"failed"`
	// StoredBytes is what it added to the target.
	StoredBytes int64 `json:"stored_bytes"`
}

// BackupContents is a backup with its volumes.
type BackupContents struct {
	Backup  Backup         `json:"backup"`
	Volumes []VolumeBackup `json:"volumes"`
	// Failed names volumes as NAMESPACE/NAME.
	Failed []string `json:"failed"`
	// Reasons says why each of those failed.
	Reasons map[string]string `json:"reasons,omitempty"`
}

// VolumeBackups lists the backups of volumes of one name, oldest first.
type VolumeBackups struct {
	Backups []VolumeBackup `json:"backups"`
}

// Warning is empty unless a backup's copy was taken although its command had failed. It then names the last good copy.
func (l VolumeBackups) Warning(backup string) string {
	warning, good := "", "it has no good copy"
	for _, v := range l.Backups {
		if !v.CommandFailed {
			good = "its last good copy is in " + v.Backup
		} else if v.Backup == backup {
			warning = fmt.Sprintf("the copy of %s/%s in %s was taken after settings.backup.before had failed", v.Namespace, v.Name, backup)
		}
	}
	if warning == "" {
		return ""
	}
	return warning + ", and " + good
}

// VolumeBackup is one volume of a backup.
type VolumeBackup struct {
	// Backup is the backup's id.
	Backup    string    `json:"backup"`
	Namespace string    `json:"namespace"`
	Name      string    `json:"name"`
	TakenAt   time.Time `json:"taken_at"`
	SizeMiB   int       `json:"size_mib"`
	// Repository is restic's, under the target's URL, and Snapshot the id of the snapshot in it.
	Repository string `json:"repository"`
	Snapshot   string `json:"snapshot"`
	// CommandFailed means that it was taken although settings.backup.before had failed.
	CommandFailed bool `json:"command_failed,omitzero"`
}

// BackupRestore asks for a volume to get the files of a backup.
type BackupRestore struct {
	// Backup is its id. Default: the newest that has the volume, if that copy's command did not fail.
	Backup string `json:"backup,omitzero" jsonschema:"maxLength=64"`
	// From is the volume of the same namespace whose files are wanted. Default: the one that gets them.
	From string `json:"from,omitzero" jsonschema:"maxLength=256"`
	// Node is to hold the volume. Default: the one that has it or its unit's other volumes, or else one with room.
	Node string `json:"node,omitzero" jsonschema:"maxLength=64"`
	// SizeMiB is the volume's size. Default: the largest of the backup's, the volume's and the spec's.
	SizeMiB int `json:"size_mib,omitzero" jsonschema:"minimum=16,maximum=16000000"`
	// Confirm must be the name of the volume that gets the files.
	Confirm string `json:"confirm,omitzero"`
}
