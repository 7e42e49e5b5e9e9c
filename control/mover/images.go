package mover

import (
	"context"
	"slices"

	"github.com/zero/zero/control/state"
	"github.com/zero/zero/schemas/link"
	"github.com/zero/zero/schemas/spec"
)

// pullImages has the new node fetch what the pods will need, so that they are not stopped for that, nor sent where they cannot start.
func (m *move) pullImages(ctx context.Context) error {
	view, namespace := m.engine.View(), m.volumes[0].Namespace
	call := &link.MoveCall{}
	for _, c := range m.containers(view) {
		if slices.ContainsFunc(call.Images, func(other link.MoveImage) bool { return other.Image.Digest == c.Resolved.Digest }) {
			continue
		}
		image := link.MoveImage{Image: c.Resolved}
		if secret := view.SecretVersion(namespace, c.PullSecret, 0); secret != nil {
			login, err := m.vault.Open(secret.Identity(), secret.Sealed)
			if err != nil {
				return err
			}
			image.Login = login
		}
		if c.Resolved.Repository == "" {
			defer m.hub.AllowPull(m.to, c.Resolved.Digest)()
		}
		call.Images = append(call.Images, image)
	}
	n := state.Namespaces.Get(view, namespace)
	if len(call.Images) == 0 || n == nil {
		return nil
	}
	call.NamespaceID = n.ID
	stream, err := m.hub.Call(ctx, m.to, link.Call{Move: call})
	if err != nil {
		return err
	}
	defer stream.Close()
	return follow(ctx, stream, m.to, "pull the pods' images", func([]byte) {})
}

// containers lists those of the pods that have the volumes, and one for each kept root with the image that it began with.
func (m *move) containers(view state.View) (list []spec.Container) {
	for _, v := range m.volumes {
		for _, u := range view.UnitsMounting(v) {
			list = append(list, u.Content().Pod.Containers...)
		}
	}
	list = slices.DeleteFunc(list, func(c spec.Container) bool { return c.Root != nil })
	for _, v := range m.volumes {
		_, _, name := v.Parts()
		if w := view.WorkloadForVolume(v.Volume); w != nil && v.Image != nil {
			if c := w.Current().Pod.RootContainer(name); c != nil {
				list = append(list, spec.Container{PullSecret: c.PullSecret, Resolved: v.Image})
			}
		}
	}
	return list
}
