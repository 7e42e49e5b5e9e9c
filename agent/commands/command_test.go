package commands

import (
	"context"
	"net"
	"testing"
	"testing/synctest"
	"time"

	"github.com/zero/zero/internal/must"
	"github.com/zero/zero/runtime/containers"
	"github.com/zero/zero/runtime/helper"
	"github.com/zero/zero/schemas/api"
)

// endUnder gives the end of a background command with a timeout of a minute, in whose helper's name a pod sends what it likes.
func endUnder(t *testing.T, send func(*helper.Frames)) api.CommandStatus {
	p := Open(Config{Runtime: &containers.Runtime{}, Dir: t.TempDir(), Use: func() func() { return func() {} }})
	defer p.Close()
	near, far := net.Pipe()
	defer far.Close()
	conn := &connection{Conn: near, resume: func() {}}
	conn.frames.Conn = conn
	status := api.CommandStatus{ID: "a", Background: true, StartedAt: time.Now()}
	c := &Command{pod: p, helper: address{Run: "no-such-container"}, record: record{Timeout: 60, Status: status}}
	p.add(c, func(ctx context.Context) { c.watch(ctx, conn, input{}) })
	send(&helper.Frames{Conn: far})
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute+2*answerTime)
	defer cancel()
	must.Do(t, c.Wait(ctx))
	return c.Status()
}

func TestATimeoutEndsACommandWhoseHelperTellsOfNoExit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		if status := endUnder(t, func(*helper.Frames) {}); status.Killed != api.KilledByTimeout {
			t.Errorf("it has ended as %+v", status)
		}
	})
}

func TestAHelperCannotSendOutputThatNobodyAskedFor(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		status := endUnder(t, func(frames *helper.Frames) { must.Do(t, frames.Write(helper.KindStdout, nil)) })
		if status.EndedAt.Sub(status.StartedAt) > time.Second {
			t.Errorf("it has ended as %+v", status)
		}
	})
}
