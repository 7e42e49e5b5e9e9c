package plan

import (
	"fmt"
	"maps"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/zero/zero/control/images"
	"github.com/zero/zero/control/record"
	"github.com/zero/zero/control/state"
	"github.com/zero/zero/schemas/spec"
	"github.com/zero/zero/schemas/strict"
)

// secretUse is a place in a pod that names a secret.
type secretUse struct {
	field    string
	secret   string
	version  int
	variable bool
}

// eachSecret visits the pod's variables and files that name a secret, in order, and pins each to the version that visit returns.
func eachSecret(pod *spec.Pod, visit func(secretUse) int) {
	for i, c := range pod.Containers {
		var names []string
		for name, value := range c.Env {
			if value.From != nil && value.From.Secret != "" {
				names = append(names, name)
			}
		}
		slices.Sort(names)
		for _, name := range names {
			from := c.Env[name].From
			from.Version = visit(secretUse{strict.Key(containerField(i)+".env", name), from.Secret, from.Version, true})
		}
	}
	for _, setName := range slices.Sorted(maps.Keys(pod.Files)) {
		set := pod.Files[setName]
		for _, name := range slices.Sorted(maps.Keys(set)) {
			if file := set[name]; file.Secret != "" {
				file.Version = visit(secretUse{strict.Key(strict.Key("pod.files", setName), name), file.Secret, file.Version, false})
				set[name] = file
			}
		}
	}
}

func containerField(i int) string { return strict.Index("pod.containers", i) }

func isResolved(c *spec.Container) bool { return c.Resolved != nil && c.Resolved.Image == c.Image }

// pinner checks what a pod refers to against the state.
type pinner struct {
	view      state.View
	set       *Set
	namespace string
	// ifDeleted is the way forward when a pinned version of a secret is gone.
	ifDeleted string
	faults    []strict.Fault
	warnings  []string
}

func (p *pinner) fault(field, message string, allowed ...string) {
	if len(p.faults) <= strict.MaxFaults {
		p.faults = append(p.faults, strict.Fault{Field: field, Rule: "reference", Message: message, Allowed: allowed})
	}
}

// secret finds the version that a use names, or else the current one.
func (p *pinner) secret(use secretUse) *record.Secret {
	const maxListed = 64
	current, found := p.view.SecretVersion(p.namespace, use.secret, 0), p.view.SecretVersion(p.namespace, use.secret, use.version)
	switch {
	case found == nil && len(p.faults) > strict.MaxFaults:
	case current == nil:
		var names []string
		for name := range state.Secrets.From(p.view, state.Key(p.namespace, ""), "") {
			names = append(names, name)
		}
		advice := "create it with `zero secret set`"
		if use.version != 0 {
			advice += ", then " + p.ifDeleted
		}
		p.fault(use.field, fmt.Sprintf("the namespace %s has no secret %.80q; %s%s",
			p.namespace, use.secret, advice, strict.Suggest(use.secret, names)), names[:min(len(names), maxListed)]...)
	case found == nil:
		var versions []string
		for _, kept := range state.Secrets.Get(p.view, state.Key(p.namespace, use.secret)).Versions {
			versions = append(versions, strconv.Itoa(kept.Version))
		}
		p.fault(use.field, fmt.Sprintf("the secret %s has no version %d: it was deleted, or never made; %s",
			use.secret, use.version, p.ifDeleted), versions[max(0, len(versions)-maxListed):]...)
	case use.variable && found.FileOnly:
		p.fault(use.field, fmt.Sprintf("the secret %s holds a NUL byte or is too long for a variable; mount it as a file", use.secret))
	case found != current:
		warning := fmt.Sprintf("the secret %s is pinned to version %d, and its current version is %d",
			use.secret, found.Version, current.Version)
		if !slices.Contains(p.warnings, warning) {
			p.warnings = append(p.warnings, warning)
		}
	}
	return found
}

func (p *pinner) pin(use secretUse) int {
	if found := p.secret(use); found != nil {
		return found.Version
	}
	return use.version
}

// pinResolved checks a container whose image has been looked up. Its pull secret must exist, and is not pinned, since logins expire.
func (p *pinner) pinResolved(i int, c *spec.Container) {
	field, resolved := containerField(i), c.Resolved
	resolved.PullSecretVersion = 0
	if c.PullSecret != "" {
		p.secret(secretUse{field: field + ".pull_secret", secret: c.PullSecret})
	}
	if resolved.Repository == "" && p.view.ImageWithDigest(p.namespace, resolved.Digest) == nil {
		p.fault(field+".resolved.digest", fmt.Sprintf(
			`the pushed image that %.200q stood for is gone; push it again, or remove "resolved" and plan again`, c.Image))
	}
	if lacksCommand(*c) {
		p.faults = append(p.faults, strict.Fault{Field: field + ".command", Rule: "required", Message: fmt.Sprintf(
			"the image %.200q names no command of its own; set one", c.Image)})
	}
}

// lacksCommand reports whether a resolved container has nothing to run on some architecture.
func lacksCommand(c spec.Container) bool {
	lacks, resolved := len(c.Argv()) == 0, c.Resolved
	for _, config := range resolved.ByArchitecture {
		c.Resolved = resolved.With(config)
		lacks = lacks || len(c.Argv()) == 0
	}
	return lacks
}

// checkImageVolumes refuses a stateful workload that would drop, at each restart, data that its image expects to keep.
// A mount further down counts, since many images declare the directory above their data.
func checkImageVolumes(s *spec.Spec) (faults []strict.Fault) {
	for i, c := range s.Pod.Containers {
		if !s.Stateful || c.Role == spec.Init || !isResolved(&c) {
			continue
		}
		for _, declared := range c.Resolved.Volumes {
			declared = path.Clean("/" + declared)
			covers := func(m spec.Mount) bool {
				return strings.HasPrefix(declared+"/", m.Path+"/") || m.Writable() && strings.HasPrefix(m.Path, declared+"/")
			}
			if declared == "/" || slices.ContainsFunc(c.Mounts, covers) {
				continue
			}
			name, more := imageVolumeName(c.Name, declared), ", or set pod.image_volume_mib"
			if _, taken := s.Pod.Volumes[name]; taken {
				more = "; pod.image_volume_mib cannot add one, since another volume has the name " + name
			}
			faults = append(faults, strict.Fault{Field: containerField(i) + ".mounts", Rule: "required", Message: fmt.Sprintf(
				"the image declares a VOLUME at %.200q, and what it writes there would be lost at each restart; "+
					"mount a volume there to keep it, or scratch if it need not outlive the pod%s", declared, more)})
		}
	}
	return faults
}

// Pushed finds the pushed image that a name stands for in a namespace, by its tag or by the digest in it.
func Pushed(s state.View, namespace, name string) (*record.Image, error) {
	canonical, err := images.CanonicalName(name)
	if err != nil {
		return nil, err
	}
	if _, digest, pinned := strings.Cut(canonical, "@"); pinned {
		return s.ImageWithDigest(namespace, digest), nil
	}
	return s.ImageNamed(namespace, canonical), nil
}

// webhooks checks that each has a secret to sign with. They pin no version.
func (p *pinner) webhooks(settings spec.Settings) {
	for i, hook := range settings.Webhooks {
		p.secret(secretUse{field: strict.Index("settings.webhooks", i) + ".secret", secret: hook.Secret})
	}
}
