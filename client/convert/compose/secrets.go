package compose

import (
	"bytes"
	"slices"
	"strings"

	"github.com/zero/zero/client/convert"
	"github.com/zero/zero/schemas/spec"
	"github.com/zero/zero/schemas/strict"
)

// maxSecretBytes is the most that control stores.
const maxSecretBytes = 1 << 20

// addSecret gives the name of a secret with this value. Where the wanted name has another value, it puts the service's before it.
func (c *converter) addSecret(s *service, name string, value []byte) string {
	name = convert.Label(name)
	for _, candidate := range []string{name, convert.Label(s.Name + "-" + name)} {
		name = candidate
		if present, taken := c.Secrets[name]; !taken {
			break
		} else if bytes.Equal(present, value) {
			return name
		}
	}
	return put(&c.Secrets, name, value)
}

// origin names the project's variable that a password came from, so that all its users share one secret. Failing that, it gives fallback.
func (c *converter) origin(value, fallback string) string {
	var names []string
	for name, other := range c.project.Environment {
		if other == value && (name == fallback || c.passwords.isSecret(name, value)) {
			names = append(names, name)
		}
	}
	if len(names) == 1 {
		return names[0]
	}
	return fallback
}

// hideVariables converts a service's variables, and makes a secret of each that is a password or holds one.
func (c *converter) hideVariables(s *service) {
	s.container.Env = map[string]spec.EnvValue{}
	for _, name := range sortedKeys(s.Environment) {
		switch value := s.Environment[name]; {
		case value == nil:
			c.note(strict.Key(s.key("environment"), name), "has no value in the file, in .env or in your shell, so it is not set")
		case c.passwords.isSecret(name, *value) || len(c.passwords.find(*value, c.passwords.inFiles)) > 0:
			s.container.Env[name] = spec.EnvValue{From: &spec.EnvSource{Secret: c.addSecret(s, c.origin(*value, name), []byte(*value))}}
		default:
			s.container.Env[name] = spec.EnvValue{Text: *value}
		}
	}
}

// hideArguments puts $(NAME) in place of each password in the command and the health check.
func (c *converter) hideArguments(s *service) {
	container := s.container
	written := slices.Concat(container.Command, container.Args)
	if hidden := c.hide(s, written); container.ExpandSecrets {
		copy(container.Args, hidden[copy(container.Command, hidden):])
	}
	if probe := container.Readiness; probe != nil {
		written = append(written, probe.Exec.Command...)
		probe.Exec.Command = c.hide(s, probe.Exec.Command)
	}
	if !container.ExpandSecrets {
		return
	}
	c.note(strict.Key("services", s.Name), "has a password in an argument; the spec has $(NAME) there, which is filled in from a secret")
	for _, name := range sortedKeys(container.Env) {
		if container.Env[name].From != nil && strings.Contains(strings.Join(written, "\x00"), "$("+name+")") {
			c.refuse(s.key("command"), "has both a password and the text $(%s), which would be replaced too; write it in another way", name)
		}
	}
}

func (c *converter) hide(s *service, arguments []string) []string {
	if slices.ContainsFunc(arguments, func(argument string) bool { return strings.Contains(argument, "\x00") }) {
		return arguments // the spec's own check refuses them
	}
	text, from := strings.Join(arguments, "\x00"), 0
	var hidden strings.Builder
	for _, at := range c.passwords.find(text, c.passwords.inArguments) {
		hidden.WriteString(text[from:at.start] + "$(" + c.variableFor(s, text[at.start:at.end]) + ")")
		from, s.container.ExpandSecrets = at.end, true
	}
	if from == 0 {
		return arguments
	}
	return strings.Split(hidden.String()+text[from:], "\x00")
}

// variableFor finds or adds a secret variable with this value. A new one has a prefix, so that the image does not take it for a setting.
func (c *converter) variableFor(s *service, value string) string {
	env := s.container.Env
	for _, name := range sortedKeys(env) {
		if from := env[name].From; from != nil && string(c.Secrets[from.Secret]) == value {
			return name
		}
	}
	secret := c.addSecret(s, c.origin(value, s.Name+"-password"), []byte(value))
	name := convert.UnusedName("ARG_"+strings.ToUpper(strings.ReplaceAll(secret, "-", "_")), env)
	env[name] = spec.EnvValue{From: &spec.EnvSource{Secret: secret}}
	return name
}
