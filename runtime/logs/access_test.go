package logs

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/zero/zero/internal/must"
	"github.com/zero/zero/schemas/api"
)

var shopAccess = Owner{NamespaceID: "ns", WorkloadID: "w", Workload: "shop", Access: true}

func requests(texts ...string) (batch AccessBatch) {
	for _, text := range texts {
		batch.Lines = append(batch.Lines, AccessLine{time.Now(), []byte(text)})
	}
	return batch
}

func readAccess(t *testing.T, a *AccessLogs, query api.LogQuery) string {
	return merged(t, query, slices.Concat(a.history.Of(shopAccess), a.Open(shopAccess))...)
}

func TestAnAccessLogTellsOfEachLossAndOutlastsItsAgent(t *testing.T) {
	dir := t.TempDir()
	a := NewAccessLogs(loadHistory(dir))
	want := ""
	for i := range 3 * spareSegments {
		batch := requests(fmt.Sprint(i))
		batch.Dropped = i + 1
		a.Write("default", shopAccess, batch)
		want += fmt.Sprintf("%d\n<%d not_stored>", i, i+1)
	}
	a.Write("default", shopAccess, AccessBatch{Interrupted: true})
	a.Write("default", shopAccess, AccessBatch{Lines: []AccessLine{{epoch, []byte("from the future")}}})
	want += "<0 interrupted>from the future\n"
	wantEqual(t, readAccess(t, a, api.LogQuery{}), want)
	wantEqual(t, readAccess(t, a, api.LogQuery{Since: time.Now()}), "")
	wantEqual(t, len(a.history.Of(Owner{NamespaceID: "ns", WorkloadID: "w", Workload: "shop"})), 0)

	a.open[shopAccess].log.closeFile() // as a kill does
	a = NewAccessLogs(loadHistory(dir))
	a.Write("default", shopAccess, requests("later"))
	a.Close()
	wantEqual(t, readAccess(t, NewAccessLogs(loadHistory(dir)), api.LogQuery{}), want+"<0 interrupted>later\n")
}

func TestAnAccessLogKeepsToTheShareAndExpires(t *testing.T) {
	const share = 2 * maxPartBytes
	a := NewAccessLogs(loadHistory(t.TempDir()))
	for range 4 * maxPartBytes >> 20 {
		a.Write("default", shopAccess, requests(slices.Repeat([]string{strings.Repeat("x", 1<<10)}, 1<<10)...))
	}
	a.Write("default", shopAccess, requests("last"))
	disk := diskSpace{share * shareDivisor, share * shareDivisor}
	a.history.prune(time.Now(), disk)
	text := readAccess(t, a, api.LogQuery{})
	if !strings.HasPrefix(text, "<0 evicted>") || !strings.HasSuffix(text, "x\nlast\n") || len(text) > share {
		t.Errorf("%d bytes are kept, from %.20q", len(text), text)
	}
	a.RetireOld(time.Now().Add(maxPartAge))
	a.history.prune(time.Now().Add(api.KeepLogsFor), disk)
	wantEqual(t, len(must.Get(os.ReadDir(a.history.dir))), 0)
}
