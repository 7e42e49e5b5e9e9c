package backuprun

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net/http"
	"time"

	"github.com/zero/zero/control/backupplan"
	"github.com/zero/zero/control/state"
	"github.com/zero/zero/control/target"
	"github.com/zero/zero/internal/loop"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/link"
)

// nodePoll is how often work that waits for a node looks at it.
const nodePoll = 100 * time.Millisecond

// pass lets one node use one repository until a context ends.
type pass struct {
	node   string
	server *target.Server
	life   context.Context
}

// admit gives a node a pass, with the repository's own password.
func (r *Runner) admit(life context.Context, node string, server *target.Server, password string) link.Repository {
	id := rand.Text()
	r.mu.Lock()
	defer r.mu.Unlock()
	r.passes[id] = pass{node, server, life}
	context.AfterFunc(life, func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		delete(r.passes, id)
	})
	return link.Repository{Pass: id, Password: password}
}

// ServeNode answers a node's request under a pass. The request's path is the one within the repository.
func (r *Runner) ServeNode(w http.ResponseWriter, request *http.Request, node, id string) {
	r.mu.Lock()
	p, ok := r.passes[id]
	r.mu.Unlock()
	if !ok || p.node != node || p.life.Err() != nil {
		http.Error(w, "control has no backup or restore under way for this node and repository", http.StatusForbidden)
		return
	}
	ctx, cancel := context.WithCancel(request.Context())
	defer cancel()
	defer context.AfterFunc(p.life, cancel)()
	p.server.ServeHTTP(w, request.WithContext(ctx))
}

// checkNode waits for a node that is only away, as all are when control has just started.
func (r *Runner) checkNode(ctx context.Context, name string) error {
	for {
		switch n := state.Nodes.Get(r.Engine.View(), name); {
		case n == nil:
			return fmt.Errorf("the node %s was forgotten", name)
		case n.Lost():
			return fmt.Errorf("the node %s is silent", name)
		case n.Connected() && backupplan.WhyUnfit(n) != "":
			return errors.New(backupplan.WhyUnfit(n))
		case n.Connected():
			return nil
		}
		if !loop.Sleep(ctx, nodePoll) {
			return context.Cause(ctx)
		}
	}
}

// call gives up on a node that goes silent, whose connection may stay open for long.
func (r *Runner) call(ctx context.Context, node string, call link.Call, output io.Writer) (api.Result, error) {
	if err := r.checkNode(ctx, node); err != nil {
		return api.Result{}, err
	}
	ctx, giveUp := context.WithCancelCause(ctx)
	defer giveUp(nil)
	go func() {
		for loop.Sleep(ctx, 10*nodePoll) {
			if err := r.checkNode(ctx, node); err != nil {
				giveUp(err)
			}
		}
	}()
	result, err := r.Call(ctx, node, call, output)
	switch {
	case err != nil && ctx.Err() != nil:
		return result, context.Cause(ctx)
	case err == nil && result.Error != nil:
		return result, result.Error
	}
	return result, err
}
