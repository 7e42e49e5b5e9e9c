package sharing_test

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/zero/zero/control/engine"
	"github.com/zero/zero/control/feed"
	"github.com/zero/zero/control/state"
	"github.com/zero/zero/control/status"
	"github.com/zero/zero/control/volumeops"
	"github.com/zero/zero/internal/must"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/link"
	"github.com/zero/zero/schemas/spec"
	"github.com/zero/zero/test/memcontrol"
)

// cluster is a control with the nodes a, b and c, which do at once what they are told.
type cluster struct {
	*memcontrol.Control
	t     *testing.T
	nodes map[string]*node
}

type node struct {
	roomMiB int
	// grows means that it grows a volume under its pods.
	grows   bool
	volumes map[string]link.VolumeStatus
	// busy and stuck hold the workloads whose pods are so.
	busy, stuck map[string]bool
	// full fails its clones, and slow leaves them unfinished.
	full, slow bool
	// pods are the live ones. Those whose first argument is "broken" never become ready.
	pods map[string]link.Assignment
}

func newCluster(t *testing.T) *cluster {
	c := &cluster{Control: memcontrol.New(t, engine.Config{}), t: t, nodes: map[string]*node{}}
	for _, name := range []string{"a", "b", "c"} {
		c.nodes[name] = &node{roomMiB: 1000, volumes: map[string]link.VolumeStatus{}}
		must.Do(t, c.Join(name, map[string]string{"name": name}))
		c.connect(name)
	}
	return c
}

func (c *cluster) connect(name string) {
	must.Get(c.BeginSession(name))
	report := c.work(name)
	report.Host = &api.Host{Architecture: "amd64", MemoryMiB: 4096, MaxPods: 30, GrowsMountedVolumes: c.nodes[name].grows}
	must.Do(c.t, c.Report(name, report))
	c.settle()
}

// settle lets control and the connected nodes take more turns than any change here needs.
func (c *cluster) settle() {
	for range 20 {
		for _, name := range slices.Sorted(maps.Keys(c.nodes)) {
			if n := state.Nodes.Get(c.View(), name); n != nil && n.Connected() {
				must.Do(c.t, c.Report(name, c.work(name)))
			}
		}
	}
}

// work has a node do all that it is assigned. Like an agent, it replaces no volume that a pod has.
func (c *cluster) work(name string) (report link.Report) {
	n, encoder := c.nodes[name], feed.Encoder{Node: name, Protocol: link.Protocol}
	update := must.Get(encoder.Encode(feed.News{View: c.View(), Snapshot: true}))
	held, before := map[string]bool{}, n.pods
	for _, pod := range before {
		for _, volume := range pod.Volumes {
			held[volume.ID] = true
		}
	}
	report.Storage, n.pods = &link.Storage{RoomMiB: n.roomMiB}, map[string]link.Assignment{}
	for _, a := range update.Pods {
		if a.Stop != "" && !n.busy[a.Workload] {
			report.Pods = append(report.Pods, link.PodStatus{Pod: a.Pod, Phase: link.Stopped, Revision: a.Revision})
			continue
		}
		pod := c.View().UnitOfPod(name, a.Pod).Content().Pod
		for _, inPod := range pod.VolumeNames() {
			volume := a.Volumes[inPod]
			had, size := n.volumes[volume.ID].SizeMiB, max(volume.SizeMiB, pod.Volumes[inPod].SizeMiB)
			if volume.ID == "" || volume.Exists && had == 0 || held[volume.ID] && size > had && !n.grows {
				c.t.Fatalf("the node %s, which has %v, cannot give %s the volume %+v", name, n.volumes, a.Workload, volume)
			}
			n.volumes[volume.ID] = link.VolumeStatus{VolumeRef: volume.VolumeRef, SizeMiB: max(had, size)}
		}
		n.pods[a.Pod] = a
		shown := link.PodStatus{Pod: a.Pod, Phase: link.Running, Revision: a.Revision, Ready: pod.Containers[0].Args[0] != "broken"}
		if n.stuck[a.Workload] {
			shown.Phase, shown.Stuck = link.Starting, true
		}
		shown.Lifecycle.Busy = n.busy[a.Workload]
		report.Pods = append(report.Pods, shown)
	}
	for _, order := range update.Operations {
		switch {
		case !order.Due:
			continue
		case order.Action != api.ActionSnapshot && held[order.Volume.ID]:
			c.t.Fatalf("the %s of %s came while a pod had it", order.Action, order.Volume.Name)
		case order.Source != "" && n.volumes[order.Source].ID == "":
			c.t.Fatalf("the source of %s went before it was copied", order.Volume.Name)
		case order.Source != "" && n.full:
			report.Storage.Operations = append(report.Storage.Operations,
				link.OperationStatus{ID: order.ID, Finished: true, Error: "the disk is full"})
			continue
		case order.Source != "" && n.slow:
			continue
		case order.Action == api.ActionMove || order.Action == api.ActionClone:
			n.volumes[order.Volume.ID] = link.VolumeStatus{VolumeRef: order.Volume, SizeMiB: order.SizeMiB}
			report.Storage.Operations = append(report.Storage.Operations, link.OperationStatus{ID: order.ID, Finished: true})
			continue
		case order.Action == api.ActionImport:
			n.volumes[order.Volume.ID] = link.VolumeStatus{VolumeRef: order.Volume, SizeMiB: order.SizeMiB}
		case order.Action == api.ActionDelete:
			delete(n.volumes, order.Volume.ID)
		}
		report.Storage.Operations = append(report.Storage.Operations,
			link.OperationStatus{ID: order.ID, Finished: true, Snapshot: order.ID})
	}
	report.Storage.Volumes = slices.Collect(maps.Values(n.volumes))
	return report
}

// service is a spec that mounts volumes, each as WORKLOAD.VOLUME or as the name of a shared one of its own.
func service(name string, replicas int, volumes ...string) spec.Spec {
	s := spec.Spec{Name: name, Settings: spec.Settings{Replicas: &replicas}, Pod: spec.Pod{
		Containers: []spec.Container{{Name: "main", Image: memcontrol.Image, Args: []string{"good"}}},
		Listens:    []spec.Listen{{Name: "http", Port: 80}}, Volumes: map[string]spec.Volume{},
	}}
	for _, volume := range volumes {
		mount := spec.Mount{Path: "/" + volume, Volume: volume}
		if owner, inSpec, foreign := strings.Cut(volume, "."); foreign {
			mount.Workload, mount.Volume = owner, inSpec
		} else {
			s.Pod.Volumes[volume] = spec.Volume{SizeMiB: 100, Shared: true}
		}
		s.Pod.Containers[0].Mounts = append(s.Pod.Containers[0].Mounts, mount)
	}
	return s
}

func job(name string, volumes ...string) spec.Spec {
	s := service(name, 0, volumes...)
	s.Kind, s.Settings, s.Pod.Listens = spec.Job, spec.Settings{}, nil
	return s
}

func on(node string, s spec.Spec) spec.Spec {
	s.Settings.Nodes = map[string]string{"name": node}
	return s
}

func sized(sizeMiB int, s spec.Spec) spec.Spec {
	s.Pod.Volumes["files"] = spec.Volume{SizeMiB: sizeMiB, Shared: true}
	return s
}

func broken(s spec.Spec) spec.Spec {
	s.Pod.Containers[0].Args = []string{"broken"}
	return s
}

func adopting(s spec.Spec) spec.Spec {
	s.Settings.AdoptVolumes = true
	return s
}

func (c *cluster) apply(s spec.Spec) api.Plan {
	c.t.Helper()
	planned, err := c.Apply(s)
	must.Do(c.t, err)
	c.settle()
	return planned
}

func (c *cluster) refuses(s spec.Spec, parts ...string) {
	c.t.Helper()
	_, err := c.Plan(s)
	c.says(fmt.Sprint(err), parts...)
}

func (c *cluster) says(text string, parts ...string) {
	c.t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			c.t.Fatalf("%q lacks %q", text, part)
		}
	}
}

func (c *cluster) workload(name string) *state.Workload {
	return state.Workloads.Get(c.View(), state.Key(spec.DefaultNamespace, name))
}

func (c *cluster) reason(name string) string {
	return status.Workload(c.View(), c.workload(name)).Reason
}

// has compares the volumes and the live pods, each pod as WORKLOAD:REVISION, node by node.
func (c *cluster) has(want string) {
	c.t.Helper()
	var parts []string
	for _, name := range slices.Sorted(maps.Keys(c.nodes)) {
		var items []string
		for _, v := range c.View().VolumesOn(name) {
			if !v.SetAside() {
				items = append(items, fmt.Sprintf("%s=%d", v.Name, v.SizeMiB))
			}
		}
		for _, u := range c.View().UnitsOn(name) {
			if u.Pod.Live() {
				items = append(items, fmt.Sprintf("%s:%d", u.Workload.Name, u.Pod.Revision))
			}
		}
		if len(items) > 0 {
			parts = append(parts, fmt.Sprint(name, slices.Sorted(slices.Values(items))))
		}
	}
	if got := strings.Join(parts, " "); got != want {
		c.t.Fatalf("the cluster has %s, want %s", got, want)
	}
}

func (c *cluster) operate(volume string, start func(volumeops.Request, *state.Tx) (volumeops.Operation, error)) error {
	defer c.settle()
	return c.Do(func(tx *state.Tx) error {
		started, err := start(volumeops.Request{Namespace: spec.DefaultNamespace, Name: volume}, tx)
		if err == nil && started.Streaming {
			_, err = volumeops.EndStream(tx, started, nil)
		}
		return err
	})
}

func (c *cluster) importOn(node, volume string) error {
	return c.operate(volume, func(r volumeops.Request, tx *state.Tx) (volumeops.Operation, error) { return r.Import(tx, node, 100) })
}

func (c *cluster) restore(volume string) {
	must.Do(c.t, c.operate(volume, func(r volumeops.Request, tx *state.Tx) (volumeops.Operation, error) { return r.Snapshot(tx, "s") }))
	must.Do(c.t, c.operate(volume, func(r volumeops.Request, tx *state.Tx) (volumeops.Operation, error) { return r.Restore(tx, "s") }))
}
