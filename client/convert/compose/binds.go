package compose

import (
	"errors"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/zero/zero/client/convert"
	"github.com/zero/zero/schemas/spec"
)

const dockerSocketAdvice = "there is no Docker to talk to; a workload manages units through pod.principal, " +
	"and `zero top`, `zero logs` and metrics show what runs"

// binds converts the paths of the host that services mount.
func (c *converter) binds(binds map[string][]use) {
	var volumes []string
	for _, source := range sortedKeys(binds) {
		uses := slices.DeleteFunc(binds[source], c.belongsToHost)
		if len(uses) == 0 {
			continue
		}
		if i := slices.IndexFunc(volumes, func(outer string) bool { return within(filepath.ToSlash(source), outer) }); i >= 0 &&
			slices.ContainsFunc(uses, writes) && !isFile(source) {
			c.refuse(uses[0].key, "%s lies inside another mounted folder, and two volumes share no files; use a named volume for each",
				uses[0].written)
		} else if c.bind(source, uses) {
			volumes = append(volumes, filepath.ToSlash(source))
		}
	}
}

func writes(u use) bool { return !u.ReadOnly }

func isFile(name string) bool {
	info, err := os.Stat(name)
	return err == nil && !info.IsDir()
}

// outside reports whether a mount names a place on the host, as opposed to one that travels with the project.
func (c *converter) outside(u use) bool {
	isAbsolute := path.IsAbs(u.written) || filepath.IsAbs(u.written) || strings.HasPrefix(u.written, "~")
	if isAbsolute && !within(filepath.ToSlash(u.Source), filepath.ToSlash(c.project.WorkingDir)) {
		return true
	}
	// Links and .. may lead to the system too. A project under /usr or /etc may still mount its neighbours there.
	source, project := withoutLinks(u.Source), withoutLinks(c.project.WorkingDir)
	top, _, _ := strings.Cut(strings.TrimPrefix(project, "/"), "/")
	return isSystemPath(source) && !within(source, project) && !strings.HasPrefix(source, "/"+top+"/")
}

// withoutLinks gives the path that a name leads to, with forward slashes.
func withoutLinks(name string) string {
	if resolved, err := filepath.EvalSymlinks(name); err == nil {
		name = resolved
	}
	return path.Clean(filepath.ToSlash(name))
}

// belongsToHost notes or refuses a mount of something that only the host can provide.
func (c *converter) belongsToHost(u use) bool {
	source := path.Clean(filepath.ToSlash(u.Source))
	switch {
	case strings.HasSuffix(source, "/docker.sock") || strings.HasSuffix(source, "/podman.sock"):
		c.Refusals.Add(u.key, dockerSocketAdvice)
	case !c.outside(u):
		return false
	case source == "/etc/localtime" || source == "/etc/timezone":
		c.note(u.key, "has no effect here: the container keeps its image's time zone, usually UTC; set the variable TZ for another")
	case source == "/dev/urandom" && within(u.Target, "/dev/random", "/dev/urandom"):
		c.note(u.key, "has no effect here: a container has /dev/random and /dev/urandom, and neither blocks")
	case source == "/dev/shm" && u.Target == source:
		c.refuse(u.key, "a pod has a /dev/shm of its own; remove this, and set shm_size")
	case u.ReadOnly, isSystemPath(source), !isEmpty(u.Source):
		c.refuse(u.key, "mounts %s of the host, whose files no service sees; for data use a named volume and `zero volume import`, "+
			"and put configuration beside the Compose file; only a daemon may read a host_path", u.written)
	default:
		return false
	}
	return true
}

func isSystemPath(name string) bool {
	return slices.Contains([]string{"/", "/home", "/root", "/var", "/var/lib", "/mnt", "/media", "/opt", "/srv"}, name) ||
		strings.HasSuffix(name, ".sock") ||
		within(name, "/bin", "/boot", "/dev", "/etc", "/lib", "/lib64", "/proc", "/run", "/sbin", "/sys",
			"/usr", "/var/run", "/var/log", "/var/lib/docker", "/tmp/.X11-unix") || name == "/tmp"
}

// isEmpty reports whether Docker would mount an empty folder: one that it finds, or one that it makes.
func isEmpty(name string) bool {
	entries, err := os.ReadDir(name)
	return errors.Is(err, fs.ErrNotExist) || err == nil && len(entries) == 0
}

// bind converts a file or folder of the project, and reports whether it became a volume.
func (c *converter) bind(source string, uses []use) bool {
	first := uses[0]
	info, err := os.Stat(source)
	switch missing := errors.Is(err, fs.ErrNotExist); {
	case missing && (looksLikeFile(source) || first.Bind != nil && !bool(first.Bind.CreateHostPath)):
		c.refuse(first.key, "%s does not exist; make it, or remove the mount", first.written)
	case isEmpty(source):
		c.volume(filepath.Base(source), uses, c.volumeMiB)
		c.note(first.key, "%s is empty or missing on this machine, so it becomes a volume; the host will not see its files", first.written)
		return true
	case err != nil:
		c.refuse(first.key, "%v", err)
	case info.IsDir():
		return c.folder(source, uses)
	default:
		for _, u := range uses {
			c.boundFile(source, u)
		}
	}
	return false
}

func looksLikeFile(name string) bool {
	const extensions = ".cfg .cnf .conf .crt .db .env .ini .js .json .key .log .pem .php" +
		" .properties .py .sh .sql .toml .txt .xml .yaml .yml"
	return slices.Contains(strings.Fields(extensions), filepath.Ext(name)) || strings.HasSuffix(filepath.Base(name), "Caddyfile")
}

func (c *converter) boundFile(source string, u use) {
	content, err := readFile(source)
	switch {
	case err != nil:
		c.refuse(u.key, "%v", err)
		return
	case writes(u) && (len(content.data) == 0 || !isText(content.data)):
		c.refuse(u.key, "%s seems to be a file that the service writes, and mounted files are read-only; mount its folder, or add :ro",
			u.written)
	case writes(u):
		c.note(u.key, "is read-only here; if the service writes to the file, mount its folder")
	}
	u.service.mountFile(u.Target, c.file(u.service, filepath.Base(source), content))
}

// folder makes files of a small folder that is only read. Any other becomes a volume that starts with a copy, and then it reports true.
func (c *converter) folder(source string, uses []use) bool {
	if !slices.ContainsFunc(uses, needsVolume) {
		if contents, fits := readFolder(source); fits {
			for _, u := range uses {
				c.mountFolder(u, contents)
			}
			return false
		}
	}
	sizeMiB := max(c.volumeMiB, 2*folderMiB(source))
	volume := c.volume(filepath.Base(source), uses, sizeMiB)
	ownerOf(uses).service.workload.Settings.AdoptVolumes = true
	c.Imports = append(c.Imports, convert.Import{Volume: volume, Dir: source, SizeMiB: sizeMiB})
	c.note(uses[0].key, "becomes the volume %s, into which %s copies %s once; stop whatever writes there first",
		volume, convert.SetupScript, uses[0].written)
	return true
}

// needsVolume reports whether a service may write to a folder, or mounts something inside it. Few files say :ro even where that is meant.
func needsVolume(u use) bool {
	s := u.service
	var targets []string
	for _, mount := range s.Volumes {
		targets = append(targets, mount.Target)
	}
	for _, mount := range s.container.Mounts {
		targets = append(targets, mount.Path)
	}
	onlyRead := u.ReadOnly || strings.HasSuffix(u.Target, ".d") || within(u.Target, "/etc/nginx", "/usr/share/nginx")
	return !onlyRead || slices.ContainsFunc(targets, func(target string) bool { return target != u.Target && within(target, u.Target) })
}

func (c *converter) mountFolder(u use, contents map[string]content) {
	set := spec.FileSet{}
	for _, name := range sortedKeys(contents) {
		set[name] = c.file(u.service, name, contents[name])
	}
	u.service.mount(spec.Mount{Path: u.Target, Files: put(&u.service.pod.Files, convert.Label(filepath.Base(u.Source)), set)})
	if writes(u) {
		c.note(u.key, "is taken for configuration, and is read-only here; if the service writes there, use a named volume")
	}
}
