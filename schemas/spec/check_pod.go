package spec

import (
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/zero/zero/schemas/strict"
	"github.com/zero/zero/schemas/unit"
)

const (
	maxFiles     = 1024
	maxPathBytes = 1024
	maxPartBytes = 255
)

func (c *checker) pod(p *Pod) {
	ports := c.listens(p.Listens)
	c.exposure(p.Listens)
	c.leases(p.Listens, ports)
	c.connects(p.Connects)
	c.aliases(p.Connects)
	names, hasMain := map[string]bool{}, false
	for i := range p.Containers {
		container, field := &p.Containers[i], strict.Index("pod.containers", i)
		if names[container.Name] {
			c.fault(field+".name", "unique", "another container has this name")
		}
		names[container.Name] = true
		hasMain = hasMain || container.IsMain()
		c.container(field, container, ports)
	}
	if !hasMain {
		c.fault("pod.containers", "main_container", "at least one container must have the role main")
	}
	files := 0
	for _, name := range sortedKeys(p.Files) {
		files += len(p.Files[name])
		c.name(strict.Key("pod.files", name), name)
		c.fileSet(strict.Key("pod.files", name), p.Files[name])
	}
	if files > maxFiles {
		c.fault("pod.files", "length", fmt.Sprintf("a pod has at most %d files, and this one has %d; put them in the image",
			maxFiles, files))
	}
	for _, name := range sortedKeys(p.Scratch) {
		c.name(strict.Key("pod.scratch", name), name)
	}
	c.volumes(p)
	c.needs("pod.image_volume_mib", p.ImageVolumeMiB != 0, `"stateful": true`, c.spec.Stateful)
	c.hostnames(p.Hostnames)
	if c.kind.RunsToCompletion() && p.Restart != "" && p.Restart != RestartNever {
		c.fault("pod.restart", "kind", "a run's containers never restart; set settings.retries to try a failed run again",
			string(RestartNever))
	}
	change := p.OnConfigChange
	c.signal("pod.on_config_change.signal", change.Signal)
	c.needs("pod.on_config_change.signal", change.Signal != "", `"action": "signal"`, change.Action == ConfigSignal)
	c.contract(p)
	c.agones(p)
	c.perUnit(p)
}

func (c *checker) hostnames(names []string) {
	const maxHostnameBytes = 64
	for i, name := range names {
		field := strict.Index("pod.hostnames", i)
		c.textBytes += len(name)
		if err := CheckAlias(name); err != nil {
			c.fault(field, "name", err.Error())
		} else if i == 0 && len(name) > maxHostnameBytes {
			c.fault(field, "length", "the first is the pod's host name, which Linux limits to 64 bytes")
		}
	}
}

func (c *checker) fileSet(setField string, set FileSet) {
	for _, name := range sortedKeys(set) {
		file, field := set[name], strict.Key(setField, name)
		c.textBytes += len(name)
		c.filePath(field, name, set)
		if file.TextFile != "" {
			c.fault(field+".text_file", "text_file", "only the command line reads files; send the content as text")
		}
		c.oneOf(field, []string{"text", "secret"}, file.Text != nil || file.TextFile != "", file.Secret != "")
		c.needs(field+".version", file.Version != 0, "secret", file.Secret != "")
		if file.Text != nil {
			c.textBytes += len(*file.Text)
		}
		mode, err := strconv.ParseUint(file.Mode, 8, 32)
		if file.Mode != "" && (err != nil || mode > 0o777 || len(file.Mode) < 3 || len(file.Mode) > 4) {
			c.fault(field+".mode", "mode", `must be permissions in octal, such as "0644"`, "from 0000 to 0777")
		}
	}
}

func (c *checker) filePath(field, name string, set FileSet) {
	if !c.pathFits(field, name) {
		return
	}
	if !fs.ValidPath(name) || name == "." || strings.Contains("/"+name, "/..") {
		c.fault(field, "path", "a file's name must be a relative path such as conf.d/site.conf, with no part that is empty, is . "+
			"or starts with ..")
		return
	}
	for dir := path.Dir(name); dir != "."; dir = path.Dir(dir) {
		if _, ok := set[dir]; ok {
			c.fault(field, "path", fmt.Sprintf("%q is a file, so it cannot also be this file's directory", dir))
			return
		}
	}
}

func (c *checker) pathFits(field, name string) bool {
	tooLong := func(part string) bool { return len(part) > maxPartBytes }
	switch {
	case len(name) > maxPathBytes || slices.ContainsFunc(strings.Split(name, "/"), tooLong):
		c.fault(field, "length", fmt.Sprintf("a path has at most %d bytes, and %d in one part", maxPathBytes, maxPartBytes))
	case strings.ContainsFunc(name, func(r rune) bool { return r < ' ' }):
		c.fault(field, "path", "a path cannot hold a control character")
	default:
		return true
	}
	return false
}

func (c *checker) contract(p *Pod) {
	if p.Policy != nil && p.Policy.ContractVersion > 0 && !slices.Contains(unit.Majors, p.Policy.ContractVersion) {
		var served []string
		for _, major := range unit.Majors {
			served = append(served, strconv.Itoa(major))
		}
		c.fault("pod.policy.contract_version", "version", "this release serves contract version "+strict.List(served, "and")+
			"; use that, or upgrade Zero", served...)
	}
	if p.Principal != nil {
		for i, name := range p.Principal.Workloads {
			c.name(strict.Index("pod.principal.workloads", i), name)
		}
	}
}
