package calls

import (
	"bufio"
	"context"
	"io"

	"github.com/zero/zero/client"
	"github.com/zero/zero/schemas/api"
)

// ServeOutput serves a call that takes no input, and is answered with what write writes.
func ServeOutput(ctx context.Context, stream *client.Stream, write func(io.Writer) error) {
	defer stream.Close()
	out := bufio.NewWriterSize(stream.Writer(ctx, api.ChannelOutput), 64<<10)
	var result api.Result
	err := write(out)
	if err == nil {
		err = out.Flush()
	}
	if err != nil {
		result.Error = api.AsError(err)
	}
	_ = stream.Finish(ctx, result) // fails only if the caller has gone
}
