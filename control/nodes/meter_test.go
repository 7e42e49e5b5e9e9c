package nodes

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-json-experiment/json"
	"golang.org/x/sync/semaphore"

	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/link"
	"github.com/zero/zero/schemas/unit"
)

// report lists one pod's status a number of times.
func report(status []byte, pods int) io.Reader {
	parts := []io.Reader{strings.NewReader(`{"pods":[{}`)}
	for range pods {
		parts = append(parts, strings.NewReader(","), bytes.NewReader(status))
	}
	return io.MultiReader(append(parts, strings.NewReader("]}"))...)
}

func TestTheFirstReportOfAFullNodeFits(t *testing.T) {
	claim := &link.Claim{Labels: map[string]string{}, UserData: fmt.Appendf(nil, "%q", strings.Repeat("x", 64<<10-2))}
	for i := range 64 {
		claim.Labels[fmt.Sprintf("%063d", i)] = strings.Repeat("x", 63)
	}
	status := link.PodStatus{Pod: "0123456789abcdef", Phase: link.Running, Lifecycle: link.LifecycleStatus{Claim: claim}}
	for i := range 128 {
		status.Lifecycle.Events = append(status.Lifecycle.Events, link.Event{
			Number: i + 1, Type: unit.EventExited, Time: time.Now(),
			Data: unit.EventData{Container: "main", ExitCode: new(1), Reason: "exited with code 1"},
		})
	}
	for range 4 {
		exit := &api.Exit{Log: strings.Fields(strings.Repeat(strings.Repeat("x", 300)+" ", 10))}
		status.Containers = append(status.Containers, api.Container{Name: "main", LastExit: exit})
	}
	text, err := json.Marshal(status)
	if err != nil {
		t.Fatal(err)
	}
	in, err := newMeter(t.Context(), semaphore.NewWeighted(sessionBytes)).decode(report(text, 1000))
	if err != nil || len(in.report.Pods[1000].Lifecycle.Events) != 128 {
		t.Fatalf("after %d MiB: %v", in.bytes>>20, err)
	}
	t.Logf("it takes %d MiB", in.bytes>>20)
}

func TestAReportCountsAsWhatItBecomes(t *testing.T) {
	for name, message := range map[string]io.Reader{
		"a long list":  report([]byte("{}"), maxEntries),
		"many lists":   report([]byte(`{"life":{"events":[{}`+strings.Repeat(",{}", 10_000)+"]}}"), 1000),
		"a long value": report(fmt.Appendf(nil, `{"reason":%q}`, strings.Repeat("x", 2*maxValueBytes)), 1),
	} {
		if _, err := newMeter(t.Context(), semaphore.NewWeighted(sessionBytes)).decode(message); !errors.Is(err, errTooLarge) {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func TestAReportWaitsForTheRoomOfThoseBeforeIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := newMeter(t.Context(), semaphore.NewWeighted(chunkBytes))
		decoded := make(chan inbound, 2)
		go func() {
			for range 2 {
				in, _ := m.decode(strings.NewReader("{}"))
				decoded <- in
			}
		}()
		synctest.Wait()
		if len(decoded) != 1 {
			t.Fatalf("%d reports are held in the room for one", len(decoded))
		}
		m.room.Release((<-decoded).bytes)
		<-decoded
	})
}
