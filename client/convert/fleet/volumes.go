package fleet

import (
	"cmp"
	"unicode/utf8"

	"github.com/zero/zero/schemas/spec"
)

const defaultScratchMiB = 1024

// volume converts an emptyDir to scratch, and a ConfigMap or a Secret to files.
func (s *server) volume(v *value) {
	name := v.get("name").required()
	mount := spec.Mount{Files: name}
	switch emptyDir, configMap, secret := v.get("emptyDir"), v.get("configMap"), v.get("secret"); {
	case configMap.present():
		s.files(name, configMap, "ConfigMap", configMap.get("name"))
	case secret.present():
		s.files(name, secret, "Secret", secret.get("secretName"))
	default: // as in Kubernetes; any other kind is refused as a field that nothing has read
		mount = spec.Mount{Scratch: name}
		size := emptyDir.get("sizeLimit").mebibytes()
		s.pod.Scratch = with(s.pod.Scratch, name, spec.Scratch{SizeMiB: cmp.Or(size, defaultScratchMiB)})
		emptyDir.get("medium").noEffect("scratch is on the node's disk")
		if size == 0 {
			emptyDir.note("has no sizeLimit, so its scratch has %d MiB", defaultScratchMiB)
		}
	}
	s.mounts = with(s.mounts, name, mount)
}

func (s *server) files(setName string, source *value, kind string, name *value) {
	source.ignore("optional")
	source.get("defaultMode").noEffect("a file has the mode 0444, or 0400 if it is a secret, unless the spec gives it another")
	entries := s.requiredData(kind, name)
	keys := map[string]string{}
	for _, item := range source.get("items").items() {
		key := item.get("key")
		if _, found := entries[key.required()]; !found && entries != nil {
			key.refuse("is not in that %s", kind)
		}
		keys[item.get("path").required()] = key.text()
	}
	if len(keys) == 0 {
		for key := range entries {
			keys[key] = key
		}
	}
	set := spec.FileSet{}
	for _, path := range sortedKeys(keys) {
		text := entries[keys[path]]
		if kind == "Secret" || !utf8.ValidString(text) || s.holdsPassword("", text) {
			set[path] = spec.File{Secret: s.addSecret(name.text()+"-"+keys[path], text)}
		} else {
			set[path] = spec.File{Text: &text}
		}
	}
	s.pod.Files = with(s.pod.Files, setName, set)
}

func (s *server) mount(v *value, c *spec.Container) {
	mount, found := s.mounts[v.get("name").required()]
	if !found {
		v.get("name").refuse("names none of the pod's volumes")
	}
	mount.Path, mount.File = v.get("mountPath").required(), v.get("subPath").text()
	if mount.Scratch != "" && mount.File != "" {
		v.get("subPath").refuse("scratch is mounted whole; use an emptyDir for each folder")
	}
	if v.get("readOnly").isTrue() && mount.Scratch != "" {
		v.get("readOnly").noEffect("scratch is writable")
	}
	c.Mounts = append(c.Mounts, mount)
}
