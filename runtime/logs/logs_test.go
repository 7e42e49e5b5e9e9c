package logs

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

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

func rest(t *testing.T, reader *Reader) string {
	t.Helper()
	var text strings.Builder
	for {
		line, err := reader.Next()
		if errors.Is(err, io.EOF) {
			return text.String()
		} else if err != nil {
			t.Fatal(err)
		}
		text.WriteString(line.Text)
		if !line.Partial {
			text.WriteByte('\n')
		}
	}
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
	if kept := listSegments(dir); len(kept) != segments || kept[0] == 0 {
		t.Errorf("the segments are %v", kept)
	}
	for _, tail := range []int{0, 1, 9000} {
		if got := strings.Count(rest(t, open(t, dir, tail)), "\n"); got != tail {
			t.Errorf("a tail of %d has %d lines", tail, got)
		}
	}
}

func TestALogThatCannotBeWrittenBlocksNobody(t *testing.T) {
	dir := t.TempDir()
	if err := os.Symlink("/dev/full", segmentPath(dir, 0)); err != nil {
		t.Fatal(err)
	}
	capture(t, dir, 64<<20, strings.Repeat("more than a pipe holds\n", 50_000)) // it would hang here
	if err := os.Remove(segmentPath(dir, 0)); err != nil {
		t.Fatal(err)
	}
	capture(t, dir, 64<<20, "room again\n")
	if got := rest(t, open(t, dir, -1)); got != "room again\n" {
		t.Errorf("got %.40q", got)
	}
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
