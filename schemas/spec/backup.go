package spec

import (
	"cmp"
	"slices"
	"time"

	"github.com/zero/zero/schemas/strict"
)

// Backup says how the cluster's backups take a workload's volumes.
type Backup struct {
	// Exclude names those of pod.volumes that no backup holds.
	Exclude []string `json:"exclude,omitempty" jsonschema:"maxItems=64,uniqueItems=true"`
	// Before runs in each running unit just before its volumes are taken, as for a database's dump or checkpoint.
	Before *BackupCommand `json:"before,omitzero"`
}

// BackupCommand is a command that prepares a unit's volumes for a backup.
type BackupCommand struct {
	// Command is the program and its arguments. Unless it exits with 0, the backup is not whole.
	Command []string `json:"command" jsonschema:"minItems=1,maxItems=1024"`
	// Container is where it runs. Default: the first main one.
	Container string `json:"container,omitzero"`
	// TimeoutSeconds is how long it may take. Default: 300.
	TimeoutSeconds int `json:"timeout_seconds,omitzero" jsonschema:"maximum=3600"`
}

// Excludes reports whether a volume has opted out.
func (b *Backup) Excludes(volume string) bool { return b != nil && slices.Contains(b.Exclude, volume) }

// Timeout is how long the command may take.
func (c *BackupCommand) Timeout() time.Duration {
	return time.Duration(cmp.Or(c.TimeoutSeconds, 300)) * time.Second
}

// ContainerIn names the container of a pod in which the command runs.
func (c *BackupCommand) ContainerIn(pod *Pod) string {
	first := slices.IndexFunc(pod.Containers, func(c Container) bool { return c.Role == Main })
	return cmp.Or(c.Container, pod.Containers[max(first, 0)].Name)
}

func (c *checker) backup(b *Backup) {
	if b == nil {
		return
	}
	pod := &c.spec.Pod
	for i, name := range b.Exclude {
		reference(c, strict.Index("settings.backup.exclude", i), name, "pod.volumes", pod.Volumes)
	}
	if b.Before == nil {
		return
	}
	c.needs("settings.backup.before", true, "a volume", len(pod.VolumeNames()) > 0)
	c.command("settings.backup.before.command", b.Before.Command)
	if b.Before.Container == "" {
		return
	}
	running := map[string]bool{}
	for _, container := range pod.Containers {
		if container.Role != Init {
			running[container.Name] = true
		}
	}
	reference(c, "settings.backup.before.container", b.Before.Container, "the list of main and sidecar containers", running)
}
