package worker

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"syscall"
	"time"

	"github.com/zero/zero/agent/pod"
	"github.com/zero/zero/runtime/containers"
	"github.com/zero/zero/schemas/link"
	"github.com/zero/zero/schemas/spec"
)

// launch runs an action beside the loop, and has the loop record how it went.
func (w *Worker) launch(ctx context.Context, action pod.Action) {
	acting, cancel := context.WithCancel(ctx)
	w.acting = &running{action, cancel}
	s, revision := w.view.Load(), w.orders.revision
	go func() {
		defer cancel()
		learned, err := w.perform(acting, s, action, revision)
		cutShort := acting.Err() != nil
		w.post(ctx, func() {
			w.acting, w.progress = nil, ""
			p, now := &w.entry.Pod, time.Now()
			refusal, refused := errors.AsType[*containers.Refusal](err)
			switch {
			case err == nil:
				if learned != nil {
					learned()
				}
				p.Did(action, now)
			case refused:
				p.Refused(action.Container, refusal.Code, explainRefusal(refusal), now)
			case !cutShort:
				slog.Warn("cannot "+string(action.Verb), "workload", s.Assignment.Workload, "pod", p.ID, "error", err)
				p.Failed(action, strings.ToValidUTF8(err.Error(), "\uFFFD"), now)
			}
		})
	}()
}

// perform does an action's work. What it learns, it leaves for the loop to record.
func (w *Worker) perform(ctx context.Context, s *site, action pod.Action, revision *link.Revision) (learned func(), err error) {
	i := action.Container
	content, id := &s.Pod.Spec.Containers[i], s.Pod.RunID(i)
	switch action.Verb {
	case pod.Prepare:
		return nil, s.prepare(ctx, revision.Secrets, func(progress string) { w.post(ctx, func() { w.progress = progress }) })
	case pod.Swap:
		return func() { w.entry.Pod.Spec, w.entry.Pod.Revision = new(revision.Pod), revision.Revision }, s.swapFiles(ctx, revision)
	case pod.TearDown:
		return w.release, s.finish()
	case pod.Create:
		err = s.create(ctx, i)
	case pod.Start:
		err = s.start(ctx, id)
	case pod.Signal:
		_ = s.awaitRoutes(ctx, time.Second) // out of this node's balancer first, but a broken firewall holds no stop up
		err = s.Runtime.Signal(ctx, id, spec.SignalNumber(content.StopSignal()))
	case pod.Kill:
		slog.Warn("killing a container that outlasted its stop timeout", "workload", s.Assignment.Workload, "pod", s.Pod.ID, "container",
			content.Name)
		err = s.Runtime.Signal(ctx, id, int(syscall.SIGKILL))
	case pod.Remove:
		err = s.remove(ctx, i)
		if err == nil {
			log, hint := s.examine(ctx, i)
			learned = func() {
				w.entry.Pod.Examined(i, log, hint)
				if content.Role == spec.Main && !s.Pod.Containers[i].Finished {
					w.contract.Drop()
				}
			}
		}
	}
	if err != nil {
		err = fmt.Errorf("cannot %s container %s: %w", action.Verb, content.Name, err)
	}
	return learned, err
}

func explainRefusal(refusal *containers.Refusal) string {
	reason := "cannot start: " + strings.ToValidUTF8(refusal.Cause, "\uFFFD")
	if refusal.Code != 128 {
		reason += `; set "command" to a program that the image has`
	}
	return reason
}
