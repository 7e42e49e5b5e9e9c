package calls

import (
	"context"
	"sync"

	"github.com/zero/zero/client"
	"github.com/zero/zero/schemas/api"
)

// ServeWork serves a call that has only a result. The work's context ends if the caller goes.
func ServeWork(ctx context.Context, stream *client.Stream, work func(context.Context) error) {
	var watching sync.WaitGroup
	defer watching.Wait()
	defer stream.Close()
	working, cancel := context.WithCancel(ctx)
	defer cancel()
	watching.Go(func() {
		defer cancel()
		_, _, _ = stream.Receive(ctx) // the caller sends nothing
	})
	var result api.Result
	if err := work(working); err != nil {
		result.Error = api.Errorf(api.Conflict, "%v", err)
	}
	_ = stream.Finish(ctx, result) // fails only if the caller has gone
}
