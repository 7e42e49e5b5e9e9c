package server

import (
	"cmp"
	"context"
	"errors"
	"io"
	"maps"
	"net/http"
	"slices"

	"github.com/zero/zero/control/state"
	"github.com/zero/zero/control/status"
	"github.com/zero/zero/internal/wsstream"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/link"
	"github.com/zero/zero/schemas/spec"
)

// carry has an operation's node dial back for its archive. Control keeps none of it. Then the operation ends, or an import goes on.
func (s *Server) carry(c call, o *state.Operation, relay func(context.Context, *wsstream.Stream) error) (shown api.Operation, err error) {
	ctx, cancel := context.WithCancel(c.Context())
	defer cancel()
	liftWriteTimeout(c.w)
	agent, err := s.hub.Call(ctx, o.Node, link.Call{Archive: &link.ArchiveCall{Operation: o.Order.ID}})
	if err == nil {
		err = relay(ctx, agent)
		agent.Close()
	}
	if err != nil && ctx.Err() != nil {
		err = api.Errorf(api.Unavailable, "the request was cut short; try again")
	}
	recording := s.Engine.Write(context.WithoutCancel(ctx), func(cluster *state.State, at state.Moment) error {
		switch v, _ := c.volume(cluster); {
		case v == nil || v.Operation != o:
			return api.Errorf(api.Unavailable, "the operation was ended meanwhile; `zero volume history` says why")
		case err != nil:
			cluster.FinishOperation(v, link.OperationStatus{Error: err.Error()}, at.Now)
		case o.Action == api.ActionImport:
			o.Carrying = false
			cluster.Advance(v)
		default:
			cluster.FinishOperation(v, link.OperationStatus{}, at.Now)
		}
		shown = status.Operation(cluster, o)
		return nil
	})
	return shown, cmp.Or(err, recording)
}

func (s *Server) exportVolume(c call) error {
	o := newOperation(api.ActionExport, c.URL.Query().Get("snapshot"))
	o.Carrying = true
	if _, err := s.operate(c, o, func(_ *state.State, v *state.Volume) error {
		if o.Snapshot == "" {
			return nil
		}
		return pickSnapshot(v, o)
	}); err != nil {
		return err
	}
	started := false
	_, err := s.carry(c, o, func(ctx context.Context, agent *wsstream.Stream) error {
		return copyOutput(ctx, agent, func(data []byte) error {
			c.w.Header().Set("Content-Type", "application/x-tar")
			started = true
			_, err := download{c}.Write(data) // a reader that stalls must not keep the volume from its unit for good
			return err
		})
	})
	if started && err != nil {
		panic(http.ErrAbortHandler) // the one way left to tell the reader that the archive is not whole
	}
	return err
}

func (s *Server) importVolume(c call) error {
	query := c.query()
	o := newOperation(api.ActionImport, "")
	o.By, o.Node, o.SizeMiB, o.Carrying = c.token.Name, query.Get("node"),
		query.number("size_mib", 0, spec.MinVolumeMiB, spec.MaxVolumeMiB), true
	if err := cmp.Or(state.CheckVolumeName(c.PathValue("name")), c.confirmed(query.Get("confirm")), query.err()); err != nil {
		return err
	}
	if err := s.Engine.Write(c.Context(),
		func(cluster *state.State, at state.Moment) error { return c.startImport(cluster, o, at) }); err != nil {
		return err
	}
	shown, err := s.carry(c, o, func(ctx context.Context, agent *wsstream.Stream) error {
		verdict := make(chan error, 1)
		go func() { verdict <- copyOutput(ctx, agent, func([]byte) error { return nil }) }()
		for buffer := make([]byte, 256<<10); ; {
			n, err := upload{c}.Read(buffer)
			if err != nil && !errors.Is(err, io.EOF) {
				return api.Errorf(api.Invalid, "the archive was cut short or came too slowly; send it again")
			}
			if agent.Send(ctx, api.ChannelInput, buffer[:n]) != nil || err != nil || len(verdict) > 0 {
				_ = agent.Send(ctx, api.ChannelInputEnd, nil) // if it has gone, the verdict says so
				return <-verdict
			}
		}
	})
	if err == nil {
		answer(c.w, api.ImportVolume.Status, shown)
	}
	return err
}

// startImport settles an import's node and size, and gives it to the volume, which it lists if it is new.
func (c call) startImport(cluster *state.State, o *state.Operation, at state.Moment) error {
	namespace, err := c.namespace(cluster)
	if err != nil {
		return err
	}
	v := namespace.Volumes[c.PathValue("name")]
	isNew := v == nil
	if isNew {
		v = &state.Volume{VolumeRef: link.VolumeRef{ID: at.NewID(), Namespace: namespace.Name, Name: c.PathValue("name")},
			CreatedAt: at.Now.UTC()}
	}
	least := v.SizeMiB
	if w := cluster.Namesake(v); w != nil && !w.Stateful {
		return api.Errorf(api.Conflict, "%s is not stateful, so it can have no volume; import this under another name", w.Name)
	} else if _, _, inSpec := v.Parts(); w != nil {
		least = max(least, w.Current().Pod.Volumes[inSpec].SizeMiB)
		if isNew {
			v.WorkloadID = w.ID
		}
	}
	o.SizeMiB = cmp.Or(o.SizeMiB, least)
	if o.SizeMiB == 0 {
		return invalidField("size_mib", "required", "no volume or spec of this name gives a size; name one, as with --size-mib 1024")
	} else if o.SizeMiB < least {
		return api.Errorf(api.Invalid, "a volume can only grow, so the size must be at least %d MiB", least)
	}
	o.Node, err = importNode(cluster, v, o.Node)
	if err != nil {
		return err
	}
	if err := cmp.Or(checkIdle(v), checkConnected(cluster, o.Node), checkRoom(cluster, o.Node, o.SizeMiB)); err != nil {
		return err
	}
	if isNew {
		v.Node = o.Node
		cluster.AddVolume(v)
	}
	cluster.StartOperation(v, o, at)
	return nil
}

// importNode is the node that was named, or else the one that has the volume or another of its unit, or else the only one.
func importNode(cluster *state.State, v *state.Volume, named string) (string, error) {
	workload, key, _ := v.Parts()
	candidates := []string{v.Node}
	for _, other := range cluster.KeyVolumes(v.Namespace, workload, key) {
		candidates = append(candidates, other.Node)
	}
	if len(cluster.Nodes) == 1 {
		candidates = slices.AppendSeq(candidates, maps.Keys(cluster.Nodes))
	}
	if named != "" {
		candidates = []string{named}
	}
	if i := slices.IndexFunc(candidates, func(name string) bool { return cluster.Nodes[name] != nil }); i >= 0 {
		return candidates[i], nil
	}
	return "", invalidField("node", "reference",
		"must name the node that is to hold the volume, as with --node NAME; `zero node list` shows those there are")
}
