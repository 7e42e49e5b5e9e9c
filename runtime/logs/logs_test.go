package logs

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/sys/unix"

	"github.com/zero/zero/internal/must"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/test/lab/sealed"
)

func TestMain(m *testing.M) { sealed.Main(m) }

// capture runs one container's output through a log.
func capture(t *testing.T, dir string, capBytes int64, text string) {
	t.Helper()
	fifos := t.TempDir()
	c, err := StartCapture(fifos, dir, capBytes)
	if err != nil {
		t.Fatal(err)
	}
	defer c.Finish()
	if err := os.WriteFile(filepath.Join(fifos, Stdout), []byte(text), 0); err != nil {
		t.Fatal(err)
	}
}

func open(t *testing.T, dir string, tail int) *Reader {
	t.Helper()
	reader, err := NewReader(dir, tail)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(reader.Close)
	return reader
}

// rest reads what there is. A gap shows as <LINES REASON>.
func rest(t *testing.T, reader *Reader) string {
	t.Helper()
	var text strings.Builder
	for _, line := range records(t, reader) {
		if line.Missing != nil {
			fmt.Fprintf(&text, "<%d %s>", line.Missing.Lines, line.Missing.Reason)
		}
		text.WriteString(line.Text)
		if !line.Partial {
			text.WriteByte('\n')
		}
	}
	return text.String()
}

func records(t *testing.T, reader *Reader) (lines []api.LogLine) {
	t.Helper()
	for chunk, err := reader.Next(); !errors.Is(err, io.EOF); chunk, err = reader.Next() {
		must.Do(t, err)
		lines = append(lines, chunk.Lines()...)
	}
	return lines
}

func TestTextComesBackAsWritten(t *testing.T) {
	long := "x" + strings.Repeat("é", 3*maxText)
	for written, want := range map[string]string{
		"a b\n\nc\n": "a b\n\nc\n", "no newline": "no newline\n", long + "\n": long + "\n", "bad \xff byte\n": "bad \uFFFD byte\n",
	} {
		dir := t.TempDir()
		capture(t, dir, 1<<20, written)
		if got := rest(t, open(t, dir, -1)); got != want {
			t.Errorf("got %.40q (%d bytes), want %.40q (%d bytes)", got, len(got), want, len(want))
		}
	}
}

func TestFollowingGoesOnAcrossRotationsAndRestarts(t *testing.T) {
	dir := t.TempDir()
	follower := open(t, dir, -1)
	for run := range 12 {
		text := strings.Repeat(fmt.Sprintf("run %d\n", run), 4000)
		capture(t, dir, 1<<20, text)
		if got := rest(t, follower); got != text {
			t.Fatalf("run %d: read %d bytes of %d", run, len(got), len(text))
		}
	}
	if kept := listSegments(dir); len(kept) != segments || kept[0] == firstSegment {
		t.Errorf("the segments are %v", kept)
	}
	for _, tail := range []int{0, 1, 9000} {
		if got := strings.Count(rest(t, open(t, dir, tail)), "\n"); got != tail {
			t.Errorf("a tail of %d has %d lines", tail, got)
		}
	}
}

// numbered is the lines from one number up to another, each with its number.
func numbered(first, last int) string {
	var text strings.Builder
	for number := first; number <= last; number++ {
		fmt.Fprintln(&text, number)
	}
	return text.String()
}

// account checks that every line of numbered(1, total) is either read or counted as missing, in its place. It gives the gaps' reasons.
func account(t *testing.T, reader *Reader, seen, total int) (reasons []api.LogGapReason) {
	t.Helper()
	for _, line := range records(t, reader) {
		if line.Missing != nil {
			seen, reasons = seen+line.Missing.Lines, append(reasons, line.Missing.Reason)
		}
		if line.Text != "" {
			seen++
			if line.Text != strconv.Itoa(seen) || line.Number != seen {
				t.Fatalf("the line %d is %+v", seen, line)
			}
		}
	}
	if seen != total {
		t.Fatalf("%d of %d lines are accounted for", seen, total)
	}
	return slices.Compact(reasons)
}

func wantEqual[T any](t *testing.T, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got %.200v, want %.200v", got, want)
	}
}

func TestRotatedLinesAreCounted(t *testing.T) {
	dir := t.TempDir()
	slow := open(t, dir, -1)
	capture(t, dir, 1<<20, numbered(1, 10))
	wantEqual(t, account(t, slow, 0, 10), nil)
	capture(t, dir, 1<<20, numbered(11, 100_000))
	rotated := []api.LogGapReason{api.GapRotated}
	wantEqual(t, account(t, slow, 10, 100_000), rotated)
	wantEqual(t, account(t, open(t, dir, -1), 0, 100_000), rotated)
	wantEqual(t, account(t, open(t, dir, 99_000), 0, 100_000), rotated)
	wantEqual(t, account(t, open(t, dir, 10_000), 90_000, 100_000), nil)
}

func TestAFullDiskBlocksNobodyAndItsLinesAreCounted(t *testing.T) {
	dir := t.TempDir()
	must.Do(t, unix.Mount("tmpfs", dir, "tmpfs", 0, "size=256k"))
	t.Cleanup(func() { must.Do(t, unix.Unmount(dir, unix.MNT_DETACH)) })
	follower, notStored := open(t, dir, -1), []api.LogGapReason{api.GapNotStored}
	capture(t, dir, 64<<20, numbered(1, 50_000)) // more than a pipe holds, so it would hang here
	wantEqual(t, account(t, follower, 0, 50_000), notStored)
	capture(t, dir, 64<<20, numbered(50_001, 60_000))
	wantEqual(t, account(t, follower, 50_000, 60_000), notStored)

	must.Do(t, unix.Mount("", dir, "", unix.MS_REMOUNT, "size=1m"))
	capture(t, dir, 64<<20, numbered(60_001, 60_002))
	wantEqual(t, rest(t, follower), numbered(60_001, 60_002))
	wantEqual(t, account(t, open(t, dir, -1), 0, 60_002), notStored)
}

func TestOnlyAReaderThatIsBehindIsToldOfARemoval(t *testing.T) {
	dir := t.TempDir()
	capture(t, dir, 1<<20, "first\n")
	behind, level := open(t, dir, -1), open(t, dir, -1)
	wantEqual(t, rest(t, behind), "first\n")
	capture(t, dir, 1<<20, numbered(1, 12_000))
	rest(t, level)
	must.Do(t, os.RemoveAll(dir))
	wantEqual(t, rest(t, level), "")
	if got := rest(t, behind); !strings.HasSuffix(got, "\n<0 removed>") {
		t.Errorf("it ends with %q", got[max(0, len(got)-40):])
	}
}

func TestACrashLeavesAMarkAndSpoilsNoLaterLine(t *testing.T) {
	dir := t.TempDir()
	crashed := newCapture(dir, 1<<20)
	must.Do(t, crashed.log.write(append(appendRecord(nil, stamp(), Stdout, []byte("before"), false), "2030-01-01T00:0"...)))
	crashed.log.closeFile()
	capture(t, dir, 1<<20, "after\n")
	capture(t, dir, 1<<20, "and on\n")
	wantEqual(t, rest(t, open(t, dir, -1)), "before\n<0 interrupted>after\nand on\n")
}

func TestALogOfTheFirstReleaseIsCarriedOn(t *testing.T) {
	dir := t.TempDir()
	for number, text := range map[segment]string{3: "three", 4: "four"} {
		must.Do(t, os.WriteFile(number.path(dir), appendRecord(nil, stamp(), Stdout, []byte(text), false), 0o644))
	}
	follower := open(t, dir, 1)
	capture(t, dir, 1<<20, "five\n")
	wantEqual(t, rest(t, follower), "four\nfive\n")
	wantEqual(t, rest(t, open(t, dir, -1)), "<0 rotated>three\nfour\nfive\n")
	capture(t, dir, 1<<20, numbered(4, 50_000))
	wantEqual(t, account(t, open(t, dir, -1), 0, 50_000), []api.LogGapReason{api.GapRotated})
}

func TestATailCountsALongLineOnce(t *testing.T) {
	dir, long := t.TempDir(), strings.Repeat("x", 3*maxText)+"\n"
	capture(t, dir, 1<<20, "first\n"+long+"last\n")
	wantEqual(t, rest(t, open(t, dir, 2)), long+"last\n")
	wantEqual(t, len(Tail(dir, 2)), 2)
}

func TestFinishingEmptiesALargeFIFO(t *testing.T) {
	dir := t.TempDir()
	out, in, err := os.Pipe()
	must.Do(t, err)
	defer in.Close()
	defer out.Close()
	_, err = unix.FcntlInt(in.Fd(), unix.F_SETPIPE_SZ, 1<<20) // the default where pages are 64 KiB
	must.Do(t, err)
	_, err = in.WriteString(numbered(1, 30_000))
	must.Do(t, err)
	c := newCapture(dir, 64<<20)
	(&stream{capture: c, name: Stdout}).drain(out.Fd())
	c.Finish()
	wantEqual(t, account(t, open(t, dir, -1), 0, 30_000), nil)
}

func TestAFloodOfLinesIsMadeToWait(t *testing.T) {
	const lines = 2*linesPerSecond + 1
	dir, source := t.TempDir(), filepath.Join(t.TempDir(), "output")
	if err := os.WriteFile(source, []byte(strings.Repeat("\n", lines-1)+"last\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	synctest.Test(t, func(t *testing.T) {
		output, err := os.Open(source)
		if err != nil {
			t.Fatal(err)
		}
		defer output.Close()
		c, began := newCapture(dir, 1<<20), time.Now()
		defer c.Finish()
		for s := (&stream{capture: c, name: Stdout}); s.copyOnce(output.Fd()); {
		}
		if took := time.Since(began).Round(time.Millisecond); took != time.Second {
			t.Errorf("the lines past the burst took %v", took)
		}
	})
	if got := rest(t, open(t, dir, 2)); got != "\nlast\n" {
		t.Errorf("the log ends with %q", got)
	}
}
