package logs

import (
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/zero/zero/internal/must"
	"github.com/zero/zero/schemas/api"
)

// epoch is after any real clock, since a writer takes the time at which it opens a log as a bound.
var epoch = time.Date(2200, 1, 1, 0, 0, 0, 0, time.UTC)

func at(second int) time.Time { return epoch.Add(time.Duration(second) * time.Second) }

// testPod writes a pod's log at times of the test's choosing.
type testPod struct {
	*Pod
	t       *testing.T
	capture *Capture
}

func newPod(t *testing.T, dir, id string, capBytes int64) *testPod {
	p := &Pod{
		Dir: filepath.Join(dir, id), Owner: Owner{"ns", "w", "web", false}, ID: id, Unit: "unit-" + id, Main: "c",
		Containers: []Container{{Name: "c"}},
	}
	made := &testPod{p, t, newCapture(p.containerDir("c"), capBytes)}
	t.Cleanup(made.capture.log.closeFile)
	return made
}

func (p *testPod) say(second int, text string) *testPod {
	var batch []byte
	for line := range strings.Lines(text) {
		batch = appendRecord(batch, at(second).AppendFormat(nil, timeLayout), Stdout, []byte(strings.TrimSuffix(line, "\n")), false)
	}
	must.Do(p.t, p.capture.log.write(batch))
	return p
}

// end closes the log, as the keeper does for a pod that has ended.
func (p *testPod) end() *testPod {
	p.capture.Finish()
	p.Ended = true
	return p
}

// caller keeps cursors as a client does, and shows a gap as <LINES REASON>.
type caller struct {
	t       *testing.T
	cursors map[string]string
	text    strings.Builder
	// chunks, unless it is 0, is how many more it takes before its connection breaks.
	chunks int
}

var errBroke = errors.New("the connection broke")

func (c *caller) take(chunk *api.LogChunk) error {
	if chunk.Start != nil {
		c.cursors = maps.Clone(chunk.Start.Cursors)
		return nil
	}
	c.cursors[chunk.Pod] = chunk.Cursor
	if chunk.Missing != nil {
		fmt.Fprintf(&c.text, "<%d %s>", chunk.Missing.Lines, chunk.Missing.Reason)
	}
	c.text.WriteString(chunk.Output())
	c.chunks--
	if c.chunks == 0 {
		return errBroke
	}
	return nil
}

// read goes on from the caller's cursors, and reports whether it has come to the end.
func (c *caller) read(query api.LogQuery, pods ...*Pod) bool {
	c.t.Helper()
	query.Cursors = c.cursors
	merger, err := NewMerger(query, pods, c.take)
	must.Do(c.t, err)
	defer merger.Close()
	_, err = merger.CatchUp(pods)
	if !errors.Is(err, errBroke) {
		must.Do(c.t, err)
	}
	return err == nil
}

func merged(t *testing.T, query api.LogQuery, pods ...*Pod) string {
	t.Helper()
	c := &caller{t: t}
	c.read(query, pods...)
	return c.text.String()
}

func TestPodsAreMergedInTimeOrderThroughAnyBreak(t *testing.T) {
	dir, random := t.TempDir(), rand.New(rand.NewPCG(1, 2))
	writers := []*testPod{newPod(t, dir, "a", 4<<20), newPod(t, dir, "b", 4<<20), newPod(t, dir, "c", 4<<20)}
	const seconds, linesEach = 400, 250 // each pod has more than one segment
	for second := range seconds {
		writers[random.IntN(3)].say(second, numbered(second*linesEach+1, (second+1)*linesEach))
	}
	writers[0].end().WithdrawnAt = at(seconds)
	pods, total := []*Pod{writers[0].Pod, writers[1].Pod, writers[2].Pod}, seconds*linesEach
	for first, query := range map[int]api.LogQuery{
		1: {}, total + 1: {Tail: new(0)}, total: {Tail: new(1)}, total - 33_332: {Tail: new(33_333)},
		300*linesEach + 1: {Since: at(300)}, 390*linesEach + 1: {Since: at(390), Tail: new(50_000)},
	} {
		c := &caller{t: t}
		for done := false; !done; query.Tail = nil {
			c.chunks = 1 + random.IntN(40)
			done = c.read(query, pods...)
		}
		wantEqual(t, c.text.String(), numbered(first, total))
	}
}

// bytesRead is what the kernel has counted for this thread.
func bytesRead(t *testing.T) (count int) {
	_, err := fmt.Sscanf(string(must.Get(os.ReadFile("/proc/thread-self/io"))), "rchar: %d", &count)
	must.Do(t, err)
	return count
}

func TestSinceAndTailReadWhatTheyPrintAndNotWhatIsKept(t *testing.T) {
	dir, filler := t.TempDir(), strings.Repeat(strings.Repeat("x", 200)+"\n", 100)
	var pods []*Pod
	for i := range 200 {
		ended := newPod(t, dir, fmt.Sprint("ended", i), 1<<20).say(i, filler)
		ended.end().WithdrawnAt = at(i + 1)
		pods = append(pods, ended.Pod)
	}
	live := newPod(t, dir, "live", 64<<20)
	for second := range 1500 { // 36 MB
		live.say(second, filler)
	}
	pods = append(pods, live.say(2000, "the end\n").Pod)
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	for want, query := range map[string]api.LogQuery{
		"":                   {Since: at(2001)},
		"the end\n":          {Since: at(2000)},
		filler + "the end\n": {Tail: new(101)},
		strings.Repeat(filler, 100) + "the end\n": {Since: at(1400)},
	} {
		before := bytesRead(t)
		got := merged(t, query, pods...)
		read := bytesRead(t) - before
		wantEqual(t, got, want)
		if most := len(want)*5/4 + 4*indexInterval; read > most || read < len(want) {
			t.Errorf("to print %d bytes it read %d, and may read %d", len(want), read, most)
		}
	}
}

func TestSinceFindsLinesFromBeforeTheClockWasSetBack(t *testing.T) {
	p := newPod(t, t.TempDir(), "a", 64<<20).say(1, "old\n").say(100, "late\n")
	for range 50 {
		p.say(2, numbered(1, 500))
	}
	wantEqual(t, merged(t, api.LogQuery{Since: at(50)}, p.say(101, "later\n").Pod), "late\nlater\n")
}

func TestAGapIsReportedOnlyIfItMayBeWithinTheTime(t *testing.T) {
	p := newPod(t, t.TempDir(), "a", 1<<20)
	for second := range 100 {
		p.say(second, numbered(second*1000+1, second*1000+1000))
	}
	wantEqual(t, merged(t, api.LogQuery{Since: at(90)}, p.Pod), numbered(90_001, 100_000))
	if got := merged(t, api.LogQuery{Since: at(10)}, p.Pod); !strings.HasPrefix(got, "<0 rotated>") {
		t.Errorf("it starts with %.40q", got)
	}
}

func TestPreviousIsTheRunThatEndedLast(t *testing.T) {
	dir, previous := t.TempDir(), api.LogQuery{Previous: true}
	crashing := newPod(t, dir, "a", 1<<20).say(1, "first\n").say(11, "second\n").say(12, "crash\n").say(21, "third\n")
	wantEqual(t, merged(t, previous, crashing.Pod), "")
	crashing.Containers[0].LastRun = Run{at(10), at(13)}
	other := newPod(t, dir, "b", 1<<20).say(2, "other\n")
	other.end().Containers[0].LastRun = Run{at(1), at(3)}
	wantEqual(t, merged(t, previous, other.Pod, crashing.Pod), "second\ncrash\n")
	wantEqual(t, merged(t, api.LogQuery{Previous: true, Tail: new(1)}, other.Pod, crashing.Pod), "crash\n")
	wantEqual(t, merged(t, api.LogQuery{Previous: true, Unit: "unit-b"}, other.Pod, crashing.Pod), "other\n")
}

func TestACallerThatReturnsIsToldWhatWentMeanwhile(t *testing.T) {
	dir, c := t.TempDir(), &caller{t: t}
	rotating, removed := newPod(t, dir, "a", 1<<20).say(0, "1\n"), newPod(t, dir, "b", 1<<20).say(1, "b\n")
	c.read(api.LogQuery{}, rotating.Pod, removed.Pod)
	for second := range 100 {
		rotating.say(second+2, numbered(second*1000+2, second*1000+1001))
	}
	c.read(api.LogQuery{}, rotating.Pod)
	var lost int
	_, err := fmt.Sscanf(c.text.String(), "1\nb\n<0 removed><%d", &lost)
	must.Do(t, err)
	wantEqual(t, c.text.String(), fmt.Sprintf("1\nb\n<0 removed><%d rotated>%s", lost, numbered(lost+2, 100_001)))

	_, err = NewMerger(api.LogQuery{Cursors: map[string]string{"a": "-1:x"}}, nil, c.take)
	wantEqual(t, api.Is(err, api.Invalid), true)
}

func TestAPodThatAPowerCutEndedSaysSoAtItsEnd(t *testing.T) {
	p := newPod(t, t.TempDir(), "a", 1<<20).say(1, "last\n")
	wantEqual(t, merged(t, api.LogQuery{}, p.Pod), "last\n")
	p.Ended = true
	wantEqual(t, merged(t, api.LogQuery{}, p.Pod), "last\n<0 interrupted>")
	wantEqual(t, merged(t, api.LogQuery{Previous: true}, p.Pod), "last\n<0 interrupted>")
}

func TestEveryTailOfShortLogsIsExact(t *testing.T) {
	dir := t.TempDir()
	first, second := newPod(t, dir, "a", 1<<20).say(1, "1\n").end(), newPod(t, dir, "b", 1<<20).say(2, "2\n3\n").say(5, "5\n").end()
	first.WithdrawnAt, second.WithdrawnAt = at(9), at(6)
	pods := []*Pod{second.Pod, first.Pod, newPod(t, dir, "c", 1<<20).say(4, "4\n").Pod, newPod(t, dir, "quiet", 1<<20).Pod}
	for lines := range 7 {
		wantEqual(t, merged(t, api.LogQuery{Tail: &lines}, pods...), numbered(max(1, 6-lines), 5))
		wantEqual(t, len(Tail(second.containerDir("c"), lines)), min(lines, 3))
	}
}
