package server

import (
	"slices"
	"sync"

	"github.com/zero/zero/control/plan"
	"github.com/zero/zero/control/state"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/link"
	"github.com/zero/zero/schemas/spec"
	"github.com/zero/zero/schemas/strict"
)

// maxCappedDebuggers bounds those of a namespace with caps, toward which they do not count.
const maxCappedDebuggers = 4

// debuggers counts them by namespace.
type debuggers struct {
	mutex sync.Mutex
	open  map[string]int
}

func (d *debuggers) add(namespace string) error {
	d.mutex.Lock()
	defer d.mutex.Unlock()
	if d.open[namespace] >= maxCappedDebuggers {
		return api.Errorf(api.Conflict, "the namespace %s has caps, and so %d debuggers at a time; end one", namespace, maxCappedDebuggers)
	}
	if d.open == nil {
		d.open = map[string]int{}
	}
	d.open[namespace]++
	return nil
}

func (d *debuggers) remove(namespace string) {
	d.mutex.Lock()
	defer d.mutex.Unlock()
	d.open[namespace]--
}

func (s *Server) unitDebug(c call) error {
	to, err := s.target(c, true)
	if err != nil {
		return err
	}
	query := c.query()
	debug := &link.DebugCall{ExecCall: query.command(to.pod, false)}
	image, pullSecret := query.name("image"), query.name("pull_secret")
	if image == "" {
		query.refuse("without an image", "pull_secret")
	}
	if err := query.err(); err != nil {
		return err
	}
	node := state.Nodes.Get(s.Engine.View(), to.node)
	if node == nil || node.Host == nil {
		return errNodeGone
	}
	if node.Protocol < link.ProtocolDebug {
		return api.Errorf(api.Conflict, "the agent of the node %s is too old for zero debug: upgrade Zero there; its pods run on meanwhile",
			to.node)
	}
	if namespace := c.PathValue("namespace"); s.Engine.View().Capped(namespace) {
		if err := s.debuggers.add(namespace); err != nil {
			return err
		}
		defer s.debuggers.remove(namespace)
	}
	if image != "" {
		debug.Image, debug.Login, err = s.resolveTools(c, image, pullSecret)
		if err != nil {
			return err
		}
		if !slices.Contains(debug.Image.Architectures, node.Host.Architecture) {
			return api.Errorf(api.Invalid, "the image %s is built for %s, and the node %s is %s: choose another",
				image, strict.List(debug.Image.Architectures, "and"), to.node, node.Host.Architecture)
		}
		defer s.Hub.AllowPull(to.node, debug.Image.Digest)()
	}
	return s.relay(c, to.node, link.Call{Pod: to.id, Debug: debug})
}

// resolveTools finds an image as a plan would: among the pushed ones, and else in its registry.
func (s *Server) resolveTools(c call, name, pullSecret string) (_ *spec.Resolved, login []byte, _ error) {
	view := s.Engine.View()
	pushed, err := plan.Pushed(view, c.PathValue("namespace"), name)
	if err != nil {
		return nil, nil, err
	}
	if pullSecret != "" {
		secret := view.SecretVersion(c.PathValue("namespace"), pullSecret, 0)
		if secret == nil {
			return nil, nil, api.Errorf(api.NotFound, "the namespace %s has no secret %.80q; create it with `zero secret set`",
				c.PathValue("namespace"), pullSecret)
		}
		login, err = s.Vault.Open(secret.Identity(), secret.Sealed)
		if err != nil {
			return nil, nil, err
		}
	}
	if pushed != nil {
		resolved := pushed.Resolved
		resolved.Image = name
		return &resolved, nil, nil
	}
	resolved, err := s.Images.Lookup(c.Context(), name, login)
	return &resolved, login, err
}
