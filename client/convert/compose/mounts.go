package compose

import (
	"cmp"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/compose-spec/compose-go/v2/types"
	"github.com/docker/go-units"

	"github.com/zero/zero/client/convert"
	"github.com/zero/zero/schemas/spec"
	"github.com/zero/zero/schemas/strict"
)

// use is a mount of one service.
type use struct {
	types.ServiceVolumeConfig
	service *service
	key     string
	// written is the source as the file has it.
	written string
}

// mounts converts each source once, with all its uses, since those decide what it becomes.
func (c *converter) mounts() {
	volumes, binds := map[string][]use{}, map[string][]use{}
	for _, s := range c.services {
		s.pod.ImageVolumeMiB = c.volumeMiB
		for i, mount := range s.Volumes {
			u := use{mount, s, strict.Index(s.key("volumes"), i), c.writtenSource(s, i)}
			switch {
			case mount.Type == types.VolumeTypeBind:
				source := filepath.Clean(mount.Source)
				binds[source] = append(binds[source], u)
			case mount.Type == types.VolumeTypeTmpfs:
				c.scratch(s, u.key, mount.Target, cmp.Or(mount.Tmpfs, &types.ServiceVolumeTmpfs{}).Size)
			case mount.Source == "":
				name := put(&s.pod.Volumes, convert.Label(path.Base(mount.Target)), spec.Volume{SizeMiB: c.volumeMiB})
				s.mount(spec.Mount{Path: mount.Target, Volume: name, ReadOnly: mount.ReadOnly})
			default:
				volumes[mount.Source] = append(volumes[mount.Source], u)
			}
		}
		c.tmpfs(s)
		c.secretsAndConfigs(s)
	}
	for _, name := range sortedKeys(volumes) {
		c.volume(name, volumes[name], c.volumeMiB)
		if c.project.Volumes[name].External {
			c.note(strict.Key("volumes", name)+".external", "the volume is made anew; bring its data in with `zero volume import`")
		}
	}
	c.binds(binds)
	c.note("", "Each volume, and each VOLUME of an image, starts without Docker's data and reserves %d MiB; size_mib can only grow",
		c.volumeMiB)
	for _, s := range c.services {
		slices.SortFunc(s.container.Mounts, func(a, b spec.Mount) int { return cmp.Compare(a.Path, b.Path) })
	}
}

func (s *service) mount(mount spec.Mount) { s.container.Mounts = append(s.container.Mounts, mount) }

// volume gives a volume to one of its users, and has the others mount that one's. It returns the volume's full name.
func (c *converter) volume(name string, uses []use, sizeMiB int) string {
	owning := ownerOf(uses)
	owner := owning.service
	others := slices.ContainsFunc(uses, func(u use) bool { return u.service != owner })
	shared := others || owner.GetScale() > 1
	name = put(&owner.pod.Volumes, convert.Label(name), spec.Volume{SizeMiB: sizeMiB, Shared: shared})
	for _, u := range uses {
		mount := spec.Mount{Path: u.Target, Volume: name, ReadOnly: u.ReadOnly}
		if u.service != owner {
			mount.Workload = owner.workload.Name
		}
		u.service.mount(mount)
	}
	if others {
		c.note(owning.key, "%s owns the shared volume %s, which starts with the files of that service's image", owner.workload.Name, name)
	}
	if shared {
		return owner.workload.Name + "." + name
	}
	return owner.workload.Name + ".0." + name
}

// ownerOf picks the use whose image a new volume is filled from: the first writer that stays up, and not a helper that only runs chown.
func ownerOf(uses []use) use {
	rank := func(u use) int {
		switch {
		case u.service.workload.Kind == spec.Job:
			return 3
		case u.ReadOnly:
			return 2
		case u.service.pod.Restart == spec.RestartNever:
			return 1
		}
		return 0
	}
	return slices.MinFunc(uses, func(a, b use) int { return rank(a) - rank(b) })
}

func (c *converter) tmpfs(s *service) {
	for i, text := range s.Tmpfs {
		key := strict.Index(s.key("tmpfs"), i)
		target, options, _ := strings.Cut(text, ":")
		var size int64
		for option := range strings.SplitSeq(options, ",") {
			value, isSize := strings.CutPrefix(option, "size=")
			if parsed, err := units.RAMInBytes(value); isSize && err == nil {
				size = parsed
			} else if option != "" && option != "rw" && option != "exec" {
				c.note(key, "its option %s has no effect here: anyone in the container may write to scratch, and run what is there", option)
			}
		}
		c.scratch(s, key, path.Clean(target), types.UnitBytes(size))
	}
}

func (c *converter) scratch(s *service, key, target string, size types.UnitBytes) {
	const defaultMiB = 1024
	sizeMiB := cmp.Or(mebibytes(size), defaultMiB)
	if target == "/dev/shm" {
		s.pod.ShmMiB = sizeMiB
		return
	}
	s.mount(spec.Mount{Path: target, Scratch: put(&s.pod.Scratch, convert.Label(target), spec.Scratch{SizeMiB: sizeMiB})})
	c.note(key, "becomes scratch, which is on the node's disk and lasts as long as the pod")
}
