package worker

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"reflect"
	"strconv"
	"strings"
	"time"

	"github.com/zero/zero/agent/pod"
	"github.com/zero/zero/internal/fsutil"
	"github.com/zero/zero/schemas/link"
	"github.com/zero/zero/schemas/spec"
)

// secrets are the versions that a revision pins.
type secrets []link.Secret

func (known secrets) value(name string, version int) []byte {
	for _, secret := range known {
		if secret.Name == name && secret.Version == version {
			return secret.Value
		}
	}
	return nil
}

// login is the content of a container's pull secret, or nil.
func (known secrets) login(c *spec.Container) []byte {
	return known.value(c.PullSecret, c.Resolved.PullSecretVersion)
}

func hasSecretEnv(c *spec.Container) bool {
	for _, value := range c.Env {
		if value.From != nil && value.From.Secret != "" {
			return true
		}
	}
	return false
}

// maxVariableBytes is the kernel's limit on one NAME=VALUE.
const maxVariableBytes = 128<<10 - 1

// writeSecretEnv writes the file from which zero-init takes a container's secret variables.
func (s *snapshot) writeSecretEnv(i int, known secrets, owner fsutil.Owner) error {
	var variables []byte
	for name, value := range s.Pod.Spec.Containers[i].Env {
		if value.From == nil || value.From.Secret == "" {
			continue
		}
		variable := name + "=" + string(known.value(value.From.Secret, value.From.Version))
		if strings.ContainsRune(variable, 0) || len(variable) > maxVariableBytes {
			return fmt.Errorf("the secret %s cannot be the variable %s, as it has a NUL byte or passes 128 KiB: mount it as a file",
				value.From.Secret, name)
		}
		variables = append(append(variables, variable...), 0)
	}
	return fsutil.Create(s.privatePath(i, "env"), variables, 0o400, owner)
}

// mounted is the part of a pod's files that a mount shows.
func mounted(content *spec.Pod, mount spec.Mount) spec.FileSet {
	if mount.File != "" {
		return spec.FileSet{mount.File: content.Files[mount.Files][mount.File]}
	}
	return content.Files[mount.Files]
}

// writeFiles makes a mount's source hold a revision's files, if it is a mount of files.
func (s *snapshot) writeFiles(i, m int, revision *link.Revision, owner fsutil.Owner) error {
	mount, source := revision.Pod.Containers[i].Mounts[m], s.mountSource(i, m)
	if mount.Files == "" {
		return nil
	}
	set := map[string]fsutil.Content{}
	for name, file := range mounted(&revision.Pod, mount) {
		mode, err := strconv.ParseUint(file.Mode, 8, 32)
		if err != nil {
			return err
		}
		content := fsutil.Content{Data: secrets(revision.Secrets).value(file.Secret, file.Version), Mode: fs.FileMode(mode)}
		if file.Text != nil {
			content.Data = []byte(*file.Text)
		}
		set[name] = content
	}
	if mount.File == "" {
		return fsutil.WriteSet(source, revision.Revision, set, owner)
	}
	// Nothing can be mounted over a file that was unlinked, so each version stays and a link names the present one.
	version := fmt.Sprintf("%s.%d", source, revision.Revision)
	if target, _ := os.Readlink(source); target == filepath.Base(version) {
		return nil
	}
	if err := fsutil.Create(version, set[mount.File].Data, set[mount.File].Mode, owner); err != nil {
		return err
	}
	return fsutil.Link(source, filepath.Base(version))
}

// swapFiles puts a revision's files in place, and then signals the containers whose files changed.
func (r *Runner) swapFiles(ctx context.Context, s *snapshot, revision *link.Revision) error {
	// The pod reports the revision afterwards, so whoever waits for that finds its rules in force.
	if !reflect.DeepEqual(s.Pod.Spec.Connects, revision.Pod.Connects) || !reflect.DeepEqual(s.Pod.Spec.Listens, revision.Pod.Listens) {
		if err := r.awaitRoutes(ctx, 10*time.Second); err != nil {
			return fmt.Errorf("cannot change the pod's network rules: %w", err)
		}
	}
	var toSignal []string
	for i := range revision.Pod.Containers {
		changed, err := r.swapContainerFiles(ctx, s, i, revision)
		if err != nil {
			return fmt.Errorf("cannot change the files of container %s: %w", revision.Pod.Containers[i].Name, err)
		}
		if changed && s.Pod.Containers[i].Step == pod.Running && revision.Pod.OnConfigChange.Action == spec.ConfigSignal {
			toSignal = append(toSignal, s.Pod.RunID(i))
		}
	}
	var err error
	for _, id := range toSignal {
		err = errors.Join(err, r.Runtime.Signal(ctx, id, spec.SignalNumber(revision.Pod.OnConfigChange.Signal)))
	}
	return err
}

func (r *Runner) swapContainerFiles(ctx context.Context, s *snapshot, i int, revision *link.Revision) (changed bool, err error) {
	owner, err := s.owner(ctx, r.Images, i)
	if err != nil {
		return false, err
	}
	pid, err := r.Runtime.PID(ctx, s.Pod.RunID(i))
	if err != nil {
		return false, err
	}
	for m, mount := range revision.Pod.Containers[i].Mounts {
		differs := !reflect.DeepEqual(mounted(s.Pod.Spec, mount), mounted(&revision.Pod, mount))
		// After a swap that was cut short, the files may be those of a third revision.
		if !differs && s.Pod.Swaps == 1 {
			continue
		}
		if err := s.writeFiles(i, m, revision, owner); err != nil {
			return false, err
		}
		changed = changed || mount.Files != ""
		if mount.File != "" && pid != 0 {
			if err := fsutil.MountOver(pid, s.mountSource(i, m), mount.Path); err != nil {
				return false, err
			}
		}
	}
	return changed, nil
}
