package spec

import (
	"cmp"
	"fmt"
	"net/url"
	"path"
	"strconv"
	"strings"

	"github.com/zero/zero/schemas/strict"
)

func (c *checker) container(field string, container *Container, ports map[string]Listen) {
	c.name(field+".name", container.Name)
	c.command(field+".command", container.Command)
	c.arguments(field+".args", container.Args)
	if container.User != "" {
		c.user(field+".user", container.User, "")
	}
	if dir := container.WorkingDir; dir != "" && c.pathFits(field+".working_dir", dir) && !path.IsAbs(dir) {
		c.fault(field+".working_dir", "path", "must be an absolute path")
	}
	for _, name := range sortedKeys(container.Env) {
		c.variable(strict.Key(field+".env", name), name, container.Env[name])
		if from := container.Env[name].From; from != nil && from.Port != "" {
			c.leaseVariable(strict.Key(field+".env", name)+".port", from.Port, ports)
		}
	}
	c.reservations(field+".limits", container.Limits)
	c.probe(field+".readiness", container.Readiness, container.Role, ports)
	c.probe(field+".liveness", container.Liveness, container.Role, ports)
	c.signal(field+".stop.signal", container.Stop.Signal)
	c.mounts(field+".mounts", container.Mounts)
	c.root(field+".root", container)
	if resolved := container.Resolved; resolved != nil && resolved.Image == container.Image {
		c.resolved(field+".resolved", container, resolved)
		for _, architecture := range sortedKeys(resolved.ByArchitecture) {
			c.resolved(strict.Key(field+".resolved.by_architecture", architecture), container,
				resolved.With(resolved.ByArchitecture[architecture]))
		}
	}
}

func (c *checker) reservations(field string, limits Limits) {
	if ceiling := cmp.Or(limits.MemoryMiB, DefaultMemoryMiB); limits.MemoryReservedMiB > ceiling {
		c.fault(field+".memory_reserved_mib", "range",
			fmt.Sprintf("is above the ceiling of %d MiB; lower it, or raise memory_mib", ceiling))
	}
	if ceiling := cmp.Or(limits.CPU, DefaultCPU); limits.CPUReserved > ceiling {
		c.fault(field+".cpu_reserved", "range", fmt.Sprintf("is above the ceiling of %g; lower it, or raise cpu", ceiling))
	}
}

func (c *checker) resolved(field string, container *Container, resolved *Resolved) {
	c.signal(field+".stop_signal", resolved.StopSignal)
	if container.User == "" && resolved.User != "" {
		// An image may leave out either half: "app:" has the user's own group, and ":staff" is root.
		user, group, _ := strings.Cut(resolved.User, ":")
		c.user(field+".user", strings.TrimSuffix(cmp.Or(user, "0")+":"+group, ":"), `; the image names it, so set the container's "user"`)
	}
}

func (c *checker) command(field string, command []string) {
	if len(command) > 0 && command[0] == "" {
		c.fault(field+"[0]", "length", "the program's name must not be empty")
	}
	c.arguments(field, command)
}

func (c *checker) arguments(field string, arguments []string) {
	for i, argument := range arguments {
		c.text(strict.Index(field, i), argument)
	}
}

func (c *checker) user(field, user, advice string) {
	parts := strings.Split(user, ":")
	for i, part := range parts {
		if len(parts) > 2 || part == "" || part[0] == '-' || part[0] == '+' || strings.ContainsFunc(part, func(r rune) bool {
			return r <= ' '
		}) {
			c.fault(field, "user", "must be USER or USER:GROUP, each a name or a number"+advice)
			return
		}
		if _, err := strconv.ParseUint(part, 10, 16); err != nil && strings.Trim(part, "0123456789") == "" {
			c.fault(field, "range", fmt.Sprintf("%s %.20s is above 65535, the highest ID in a pod%s",
				[]string{"user", "group"}[i], part, advice), "from 0 to 65535")
		}
	}
}

func isContractVariable(name string) bool {
	return strings.HasPrefix(name, "ZAROZ_") || name == "MEMORY_LIMIT_MIB"
}

func (c *checker) variable(field, name string, value EnvValue) {
	switch {
	case name == "" || strings.Contains(name, "="):
		c.fault(field, "name", "a variable's name must not be empty or hold =")
	case (c.spec.Pod.Policy != nil || c.spec.Pod.Principal != nil) && isContractVariable(name):
		c.fault(field, "reserved", "Zero sets ZAROZ_* and MEMORY_LIMIT_MIB in a pod with a policy or principal; use another name")
	}
	c.text(field, name+"="+value.Text)
	if from := value.From; from != nil {
		c.oneOf(field, []string{"secret", "node", "port"}, from.Secret != "", from.Node != "", from.Port != "")
		c.needs(field+".version", from.Version != 0, "secret", from.Secret != "")
		c.onlyFor(field+".node", from.Node != "", Daemon)
	}
}

func (c *checker) probe(field string, probe *Probe, role Role, ports map[string]Listen) {
	if probe == nil {
		return
	}
	if role == Init {
		c.fault(field, "role", "an init container runs to its end and has no probes; remove this, or make it a sidecar")
		return
	}
	c.oneOf(field, []string{"http", "tcp", "exec"}, probe.HTTP != nil, probe.TCP != nil, probe.Exec != nil)
	if probe.HTTP != nil {
		c.probePort(field+".http.port", probe.HTTP.Port, ports)
		c.textBytes += len(probe.HTTP.Path)
		if target := probe.HTTP.Path; target != "" {
			if _, err := url.ParseRequestURI(target); err != nil || target[0] != '/' || strings.ContainsAny(target, " #") {
				c.fault(field+".http.path", "path",
					"must be a URL's path, such as /ready, with spaces and other special characters percent-encoded")
			}
		}
	}
	if probe.TCP != nil {
		c.probePort(field+".tcp.port", probe.TCP.Port, ports)
	}
	if probe.Exec != nil {
		c.command(field+".exec.command", probe.Exec.Command)
	}
}

func (c *checker) probePort(field string, port PortRef, ports map[string]Listen) {
	if _, err := strconv.Atoi(port.Name); err == nil {
		c.fault(field, "reference", "a string names an entry of pod.listens; write a port's number without quotes")
		return
	}
	switch {
	case port.Name == "" || !reference(c, field, port.Name, "pod.listens", ports):
	case ports[port.Name].Port == AnyPort:
		c.fault(field, "reference", fmt.Sprintf("%.80q stands for any port; give the number of the one to check", port.Name))
	case ports[port.Name].Protocol == UDP:
		c.fault(field, "protocol", fmt.Sprintf("%.80q is a udp port, and probes connect over tcp; name a tcp port, or use an exec probe",
			port.Name))
	}
}

func (c *checker) mounts(listField string, mounts []Mount) {
	first := map[string]int{}
	for i := len(mounts) - 1; i >= 0; i-- {
		first[mounts[i].Path] = i
	}
	for i, mount := range mounts {
		field := strict.Index(listField, i)
		c.mountSource(field, mount)
		field += ".path"
		if !c.mountPath(field, mount.Path) {
			continue
		}
		if first[mount.Path] != i {
			c.fault(field, "unique", "another mount of this container has this path")
		}
		for dir := path.Dir(mount.Path); dir != "/"; dir = path.Dir(dir) {
			if outer, ok := first[dir]; ok && mounts[outer].Files != "" {
				c.fault(field, "path", fmt.Sprintf("lies under %q, a read-only mount of files; mount it elsewhere", dir))
				break
			}
		}
	}
}

func (c *checker) mountSource(field string, mount Mount) {
	pod := &c.spec.Pod
	c.oneOf(field, []string{"files", "scratch", "volume", "host_path", "node_logs"},
		mount.Files != "", mount.Scratch != "", mount.Volume != "", mount.HostPath != "", mount.NodeLogs)
	c.needs(field+".file", mount.File != "", "files", mount.Files != "")
	if mount.Files != "" && reference(c, field+".files", mount.Files, "pod.files", pod.Files) && mount.File != "" {
		reference(c, field+".file", mount.File, strict.Key("pod.files", mount.Files), pod.Files[mount.Files])
	}
	if mount.Scratch != "" {
		reference(c, field+".scratch", mount.Scratch, "pod.scratch", pod.Scratch)
	}
	c.volumeMount(field, mount)
	if mount.HostPath != "" {
		c.cleanPath(field+".host_path", mount.HostPath)
	}
	c.textBytes += len(mount.File)
	c.onlyFor(field+".host_path", mount.HostPath != "", Daemon)
	c.onlyFor(field+".node_logs", mount.NodeLogs, Daemon)
}

func (c *checker) mountPath(field, target string) bool {
	if !c.cleanPath(field, target) {
		return false
	}
	switch top, _, _ := strings.Cut(target[1:], "/"); top {
	case "":
		c.fault(field, "path", "nothing can be mounted over /; name a directory or a file")
	case "proc", "sys", "dev", "zaroz":
		c.fault(field, "reserved", "Zero provides /proc, /sys, /dev and /zaroz; mount this elsewhere")
	default:
		return true
	}
	return false
}

func (c *checker) cleanPath(field, name string) bool {
	c.textBytes += len(name)
	if !c.pathFits(field, name) {
		return false
	}
	clean := path.Clean("/" + name)
	if clean != name {
		c.fault(field, "path", fmt.Sprintf("must be a plain absolute path, such as %q", clean))
	}
	return clean == name
}
