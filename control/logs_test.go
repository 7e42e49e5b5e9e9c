package control_test

import (
	"bytes"
	"io"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/zero/zero/client"
	"github.com/zero/zero/internal/must"
	"github.com/zero/zero/schemas/api"
)

func TestAnAgentOfTheFirstReleaseIsReadFromACursor(t *testing.T) {
	c := newCluster(t)
	node := c.addNode("a")
	c.deploy(workload{})
	p := node.await(1)[0]
	sources := must.Get(client.Get(c.ctx, c.client, api.ListLogSources, in("web")))
	equal(t, "the source", sources.Sources[0], api.LogSource{Node: "a", Pod: p.Pod, Current: true})
	query := api.LogQuery{WorkloadID: sources.WorkloadID, Node: "a", Pod: p.Pod, Cursors: map[string]string{}}
	open := func(target client.Target) (io.ReadCloser, error) {
		return c.client.Open(c.ctx, api.ReadLogs.Endpoint, target, bytes.NewReader(must.Get(json.Marshal(query))))
	}
	// read has the agent's log hold some lines, each of which starts with the second of its time.
	read := func(lines string) (text string) {
		var answering sync.WaitGroup
		defer answering.Wait()
		answering.Go(func() {
			_, stream := node.answer()
			for line := range strings.FieldsSeq(lines) {
				data := must.Get(json.Marshal(api.LogLine{Time: time.Unix(int64(line[0]), 0), Stream: "stdout", Text: line}))
				_ = stream.Send(c.ctx, api.ChannelOutput, data[:10])
				_ = stream.Send(c.ctx, api.ChannelOutput, append(data[10:], '\n'))
			}
			_ = stream.Finish(c.ctx, api.Result{})
		})
		body := must.Get(open(in("web")))
		defer body.Close()
		for line := range bytes.Lines(must.Get(io.ReadAll(body))) {
			var chunk api.LogChunk
			c.check(json.Unmarshal(line, &chunk))
			if chunk.Missing != nil {
				text += "<gap>"
			}
			if chunk.Cursor != "" {
				text, query.Cursors[chunk.Pod] = text+chunk.Text, chunk.Cursor
			}
		}
		return text
	}
	equal(t, "the log", read("1a 3b 2c"), "1a\n3b\n2c\n")
	equal(t, "what is new", read("1a 3b 2c 3d 4e"), "3d\n4e\n")
	equal(t, "what is left after a rotation", read("7f"), "<gap>7f\n")

	must.Get(client.Call(c.ctx, c.client, api.CreateNamespace, client.At(), api.NewNamespace{Name: "other"}))
	c.refused(failure(open(client.At("other", "web"))), api.NotFound)
}
