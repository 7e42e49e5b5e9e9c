package fleet

import (
	"bytes"
	"encoding/base64"
	"fmt"
	"strings"

	"github.com/zero/zero/client/convert"
	"github.com/zero/zero/schemas/spec"
)

// data gives the entries of a ConfigMap or a Secret, or reports that the files lack it.
func (c *converter) data(kind, name string) (entries map[string]string, found bool) {
	r := c.find(kind, name)
	if r == nil {
		return nil, false
	}
	plain, encoded := r.get("data"), r.get("binaryData")
	if kind == "Secret" {
		plain, encoded = r.get("stringData"), r.get("data")
	}
	for _, entry := range encoded.members() {
		decoded, err := base64.StdEncoding.DecodeString(entry.text())
		if err != nil {
			entry.refuse("must be base64")
		}
		entries = with(entries, entry.name, string(decoded))
	}
	for name, text := range plain.textMap() {
		entries = with(entries, name, text)
	}
	return entries, true
}

// requiredData is data for a field that cannot be converted without it.
func (c *converter) requiredData(kind string, name *value) map[string]string {
	entries, found := c.data(kind, name.required())
	if !found {
		name.refuse("names a %s that is not in these files; give its file too", kind)
	}
	return entries
}

// addSecret gives the name of a secret with this value, which is the wanted one unless that has another.
func (c *converter) addSecret(wanted, value string) string {
	name := convert.Label(wanted)
	if present, taken := c.Secrets[name]; taken && !bytes.Equal(present, []byte(value)) {
		name = convert.UnusedName(name, c.Secrets)
	}
	c.Secrets[name] = []byte(value)
	return name
}

// secret gives the name in Zero of one key of a Secret, whose value is stored too if the files have it.
func (c *converter) secret(name *value, key string) string {
	wanted := name.required() + "-" + key
	entries, _ := c.data("Secret", name.text())
	if value, found := entries[key]; found {
		return c.addSecret(wanted, value)
	}
	name.note("has no value in these files; before the apply, run: zero secret set %s --file FILE -n %s",
		convert.Label(wanted), c.Namespace)
	return convert.Label(wanted)
}

func fromSecret(name string) spec.EnvValue { return spec.EnvValue{From: &spec.EnvSource{Secret: name}} }

// variables converts a container's, and makes a secret of each that holds a password.
func (s *server) variables(container *value, c *spec.Container) {
	set := func(name, text string) {
		value := spec.EnvValue{Text: text}
		if s.holdsPassword(name, text) {
			value = fromSecret(s.addSecret(s.workload.Name+"-"+name, text))
		}
		c.Env = with(c.Env, name, value)
	}
	for _, source := range container.get("envFrom").items() {
		prefix, configMap, secret := source.get("prefix").text(), source.get("configMapRef"), source.get("secretRef")
		configMap.ignore("optional")
		secret.ignore("optional")
		if configMap.present() {
			entries := s.requiredData("ConfigMap", configMap.get("name"))
			for _, key := range sortedKeys(entries) {
				set(prefix+key, entries[key])
			}
		}
		if secret.present() {
			for _, key := range sortedKeys(s.requiredData("Secret", secret.get("name"))) {
				c.Env = with(c.Env, prefix+key, fromSecret(s.secret(secret.get("name"), key)))
			}
		}
	}
	for _, variable := range container.get("env").items() {
		name, from := variable.get("name").required(), variable.get("valueFrom")
		configMap, secret := from.get("configMapKeyRef"), from.get("secretKeyRef")
		configMap.ignore("optional")
		secret.ignore("optional")
		switch {
		case secret.present():
			c.Env = with(c.Env, name, fromSecret(s.secret(secret.get("name"), secret.get("key").required())))
		case configMap.present():
			entries := s.requiredData("ConfigMap", configMap.get("name"))
			text, found := entries[configMap.get("key").required()]
			if !found && entries != nil {
				configMap.get("key").refuse("is not in that ConfigMap")
			}
			set(name, text)
		default:
			text, needsSecret := expand(variable.get("value"), c.Env)
			if needsSecret {
				variable.get("value").refuse("uses a secret variable, which Zero fills in only in arguments; make it all a Secret")
			}
			set(name, text)
		}
	}
}

// expand fills in each $(NAME) as Kubernetes does. It leaves those of secret variables to Zero, and reports whether there were any.
func expand(v *value, env map[string]spec.EnvValue) (_ string, needsSecret bool) {
	var expanded strings.Builder
	for text := v.text(); ; {
		before, after, found := strings.Cut(text, "$")
		expanded.WriteString(before)
		if expanded.Len() > spec.MaxTextBytes {
			v.refuse("is longer than a spec may be, once its variables are filled in")
			return "", false
		}
		if !found {
			return expanded.String(), needsSecret
		}
		reference, rest, closed := strings.Cut(after, ")")
		name, opened := strings.CutPrefix(reference, "(")
		value, known := env[name]
		if opened && closed && known && value.From == nil {
			expanded.WriteString(value.Text)
			text = rest
			continue
		}
		needsSecret = needsSecret || opened && closed && known
		expanded.WriteString("$")
		text = strings.TrimPrefix(after, "$")
	}
}

// arguments converts command or args. One that holds a password becomes a secret variable, which Zero puts in its place.
func (s *server) arguments(list *value, c *spec.Container) (arguments []string) {
	previous := ""
	for _, item := range list.items() {
		text, needsSecret := expand(item, c.Env)
		holdsPassword := s.holdsPassword("", text) || s.holdsPassword("", previous+"\x00"+text) && !s.holdsPassword("", previous)
		previous = text
		if holdsPassword && !needsSecret {
			name := fmt.Sprintf("ARG_%s_%d", strings.ToUpper(list.name), item.index)
			c.Env = with(c.Env, name, fromSecret(s.addSecret(s.workload.Name+"-"+name, text)))
			text, needsSecret = "$("+name+")", true
			item.note("holds a password, so the spec has $(NAME) there, which is filled in from a secret")
		}
		c.ExpandSecrets = c.ExpandSecrets || needsSecret
		arguments = append(arguments, text)
	}
	return arguments
}
