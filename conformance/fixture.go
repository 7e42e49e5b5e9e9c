package conformance

import (
	"bytes"
	"context"
	"crypto/rand"
	"debug/elf"
	"errors"
	"fmt"
	"runtime"
	"strings"
	"time"

	"github.com/zero/zero/client"
	"github.com/zero/zero/internal/image"
	"github.com/zero/zero/schemas/api"
)

// fixture is what a run makes in the cluster: a namespace, an image and a node's label, which share one name.
type fixture struct {
	Options
	control        *client.Client
	name           string
	namespaceID    string
	nodes, leftOut []string
}

func newFixture(control *client.Client, options Options) *fixture {
	return &fixture{Options: options, control: control, name: "conformance-" + strings.ToLower(rand.Text()[:8])}
}

func (s *fixture) scaled(bound time.Duration) time.Duration {
	return time.Duration(float64(bound) * s.Slow)
}

func (s *fixture) at(path ...string) client.Target {
	return client.At(append([]string{s.name}, path...)...)
}

// uncancellable is for a call that creates something. Were it cut off, it could take effect after the clearing away.
func (s *fixture) uncancellable(ctx context.Context) (context.Context, context.CancelFunc) {
	return s.withTimeout(context.WithoutCancel(ctx))
}

func (s *fixture) withTimeout(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeoutCause(ctx, s.scaled(stepTimeout), fmt.Errorf("it took more than %v", s.scaled(stepTimeout)))
}

// findNodes finds the nodes that can run the program.
func (s *fixture) findNodes(ctx context.Context) (err error) {
	if err := checkStatic(s.Program); err != nil {
		return err
	}
	ctx, cancel := s.withTimeout(ctx)
	defer cancel()
	found := api.Nodes{Nodes: make([]api.Node, 1)}
	if s.Node == "" {
		found, err = client.Get(ctx, s.control, api.ListNodes, client.At())
	} else {
		found.Nodes[0], err = client.Get(ctx, s.control, api.GetNode, client.At(s.Node))
	}
	if err != nil {
		return err
	}
	for _, node := range found.Nodes {
		switch built := node.Host.Architecture; {
		case node.State != api.NodeReady:
			s.leftOut = append(s.leftOut, fmt.Sprintf("%s is %s", node.Name, node.State))
		case built != runtime.GOARCH:
			s.leftOut = append(s.leftOut,
				fmt.Sprintf("%s is %s, and the pods run this zero, which is built for %s: check it with a zero for %[2]s",
					node.Name, built, runtime.GOARCH))
		default:
			s.nodes = append(s.nodes, node.Name)
		}
	}
	if len(s.nodes) == 0 {
		return errors.New(strings.Join(append([]string{"no node can run the checks; see `zero node list`"}, s.leftOut...), "\n"))
	}
	return nil
}

func checkStatic(program string) error {
	file, err := elf.Open(program)
	if err != nil {
		return fmt.Errorf("the checks' image is made of this program, which cannot be read: %w", err)
	}
	defer file.Close()
	for _, segment := range file.Progs {
		if segment.Type == elf.PT_INTERP {
			return errors.New("the checks' image is made of this program alone, and it needs shared libraries; build it with `make build`")
		}
	}
	return nil
}

func (s *fixture) setUp(ctx context.Context) error {
	built, err := image.Build(image.Image{
		Name: s.name, Layers: []image.Layer{{"/probe": {From: s.Program, Mode: 0o755}}},
		Config: image.Config{Entrypoint: append([]string{"/probe"}, s.Arguments...)},
	})
	if err != nil {
		return err
	}
	var archive bytes.Buffer
	if err := built.Write(&archive, image.OCI); err != nil {
		return err
	}
	if _, err := client.Send[api.Images](ctx, s.control, api.PushImage.Endpoint, client.At(), &archive); err != nil {
		return fmt.Errorf("pushing the checks' image: %w", err)
	}
	ctx, cancel := s.uncancellable(ctx)
	defer cancel()
	namespace, err := client.Call(ctx, s.control, api.CreateNamespace, client.At(), api.NewNamespace{Name: s.name})
	s.namespaceID = namespace.ID
	if err == nil && s.Node != "" {
		_, err = client.Call(ctx, s.control, api.LabelNode, client.At(s.Node), api.NodeLabels{Set: s.nodeLabels()})
	}
	return err
}

// nodeLabels picks out Options.Node, since a spec cannot name a node.
func (s *fixture) nodeLabels() map[string]string {
	if s.Node == "" {
		return nil
	}
	return map[string]string{s.name: "here"}
}

// deleteWorkloads empties the namespace, and waits for no drain.
func (s *fixture) deleteWorkloads(ctx context.Context) error {
	ctx, cancel := s.withTimeout(ctx)
	defer cancel()
	list, err := client.Get(ctx, s.control, api.ListWorkloads, s.at())
	for _, w := range list.Workloads {
		if _, err := client.Get(ctx, s.control, api.DeleteWorkload,
			s.at(w.Name).With("drain_timeout_seconds", "0")); ignoreNotFound(err) != nil {
			return err
		}
	}
	for _, w := range list.Workloads {
		var left api.Workload
		var err error
		for err == nil {
			left, err = client.Get(ctx, s.control, api.GetWorkload, s.at(w.Name).With("after", left.Version))
		}
		if ignoreNotFound(err) != nil {
			return fmt.Errorf("deleting the workload %s: %w", w.Name, err)
		}
	}
	return ignoreNotFound(err)
}

func ignoreNotFound(err error) error {
	if api.Is(err, api.NotFound) {
		return nil
	}
	return err
}

// clear removes whatever setUp may have made, and says what stays.
func (s *fixture) clear(ctx context.Context) error {
	var left []error
	remove := func(what, advice string, step func(context.Context) error) {
		ctx, cancel := s.withTimeout(ctx)
		defer cancel()
		if err := ignoreNotFound(step(ctx)); err != nil {
			left = append(left, fmt.Errorf("the %s %s may be left (%v); remove it with %s", what, s.name, err, advice))
		}
	}
	remove("namespace", "`zero delete` and `zero namespace delete`", func(ctx context.Context) (err error) {
		err = s.deleteWorkloads(ctx)
		if err == nil {
			_, err = client.Get(ctx, s.control, api.DeleteNamespace, s.at())
		}
		return err
	})
	remove("image", "`zero image delete`", func(ctx context.Context) error {
		_, err := client.Get(ctx, s.control, api.DeleteImage, client.At().With("name", s.name))
		return err
	})
	if s.Node != "" {
		remove("node's label", "`zero node label`", func(ctx context.Context) error {
			_, err := client.Call(ctx, s.control, api.LabelNode, client.At(s.Node), api.NodeLabels{Remove: []string{s.name}})
			return err
		})
	}
	return errors.Join(left...)
}
