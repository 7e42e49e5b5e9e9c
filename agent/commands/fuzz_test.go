package commands

import (
	"bytes"
	"io"
	"testing"

	"github.com/go-json-experiment/json"

	"github.com/zero/zero/internal/must"
	"github.com/zero/zero/runtime/helper"
	"github.com/zero/zero/schemas/api"
)

// FuzzHelperAnswers gives the agent whatever a pod may send in its helper's name.
func FuzzHelperAnswers(f *testing.F) {
	for kind, data := range map[helper.Kind]string{
		helper.KindStdout: "text", helper.KindExit: `{"code": 300}`, helper.KindFailed: `{"cause": "\ud800", "errno": 2}`,
		helper.KindEntry: `{"path": "/a", "mode": 33188, "modified_at": "2027-01-01T00:00:00Z"}`,
	} {
		var sent bytes.Buffer
		frames := helper.Frames{Conn: &sent}
		must.Do(f, frames.Write(kind, []byte(data)))
		must.Do(f, frames.Write(helper.KindDone, nil))
		f.Add(sent.Bytes())
	}
	f.Add([]byte{byte(helper.KindStdout), 0xff, 0xff, 0xff, 0xff})
	f.Fuzz(func(t *testing.T, sent []byte) {
		conn := func() *connection { return &connection{frames: helper.Frames{Conn: bytes.NewBuffer(sent)}} }
		exit, err := copyOutput(conn(), io.Discard, io.Discard)
		if exit != nil && (exit.Code < 0 || exit.Code > 255) {
			t.Errorf("the exit code is %d", exit.Code)
		}
		if err != nil {
			explained := api.AsError(explain(t.Context(), err))
			if _, err := json.Marshal(explained); err != nil || explained.Code == api.Internal || len(explained.Message) > 1024 {
				t.Errorf("the error is %+v: %v", explained, err)
			}
		}
		var out bytes.Buffer
		if answerFile(conn(), helper.ListFiles, &out) == nil {
			must.Do(t, json.Unmarshal(out.Bytes(), new(api.FileEntries)))
		}
	})
}
