package containers

import (
	"context"

	"github.com/containerd/containerd/api/services/tasks/v1"
	records "github.com/containerd/containerd/v2/core/containers"
	sandboxes "github.com/containerd/containerd/v2/core/sandbox"
	"github.com/containerd/containerd/v2/pkg/namespaces"
	"github.com/containerd/containerd/v2/pkg/shim"
	"github.com/containerd/errdefs"
)

// containerd runs the shim's program for each container, if only to learn the address of a shim that runs already.
// It takes the address from the caller instead if the container names a stored sandbox, of which it reads nothing.
// That is not a documented use, so TestContainerdJoinsARunningShimWithoutRunningItsProgram checks it for each new containerd.
const (
	joinersSandbox = "joiners"
	taskAPIVersion = 3
)

func (r *Runtime) allowJoining(ctx context.Context) error {
	_, err := r.client.SandboxStore().Create(ctx, sandboxes.Sandbox{ID: joinersSandbox})
	if errdefs.IsAlreadyExists(err) {
		return nil
	}
	return err
}

// shimAddress is where the shim of a name listens.
func (d Daemon) shimAddress(ctx context.Context, name string) string {
	// It fails only for want of a namespace.
	address, _ := shim.CreateSocketAddress(namespaces.WithNamespace(ctx, Namespace), d.shimSockets(), d.Socket(), name, false)
	return address
}

// joinIfRunning points a creation at its shim, if that answers. Otherwise containerd starts one.
func (r *Runtime) joinIfRunning(ctx context.Context, name string, record *records.Container, request *tasks.CreateTaskRequest) {
	if address := r.daemon.shimAddress(ctx, name); shim.CanConnect(address) {
		record.SandboxID, request.TaskApiAddress, request.TaskApiVersion = joinersSandbox, "ttrpc+"+address, taskAPIVersion
	}
}
