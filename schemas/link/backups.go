package link

// ProtocolBackups is the first whose agents serve a BackupCall and a RestoreCall.
const ProtocolBackups = 2

// RepositoryPath, with a Repository's pass appended, is where control serves that one in restic's REST protocol.
const RepositoryPath = "/link/v1/repositories/"

// Repository is how a node reaches the restic repository of one volume, for the length of a call.
type Repository struct {
	Pass     string `json:"pass"`
	Password string `json:"password"`
	// Snapshot is the one to restore, or the one to which a backup compares the files, if there is one.
	Snapshot string `json:"snapshot,omitzero"`
	// KeptRoot means that the files are an overlay's, with its trusted attributes.
	KeptRoot bool `json:"kept_root,omitzero"`
}

// BackupCall adds a snapshot of each of some volumes, all of one instant, to its repository.
type BackupCall struct {
	// Backup is the id with which the snapshots are tagged.
	Backup  string         `json:"backup"`
	Volumes []VolumeBackup `json:"volumes"`
}

// VolumeBackup is one volume of a BackupCall.
type VolumeBackup struct {
	Volume     VolumeRef  `json:"volume"`
	Repository Repository `json:"repository"`
}

// BackupOutput is the output of a BackupCall.
type BackupOutput struct {
	// Failed has, by a volume's id, why it failed. Its snapshot does not count, even if one was saved.
	Failed map[string]string `json:"failed"`
}

// RestoreCall takes the place of an import's ArchiveCall: the node gets the files from a repository.
type RestoreCall struct {
	Operation  string     `json:"operation"`
	Repository Repository `json:"repository"`
}
