package cli

import (
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/zero/zero/internal/must"

	"github.com/creack/pty"
)

func TestALiveViewFollowsChangesFitsItsTerminalAndOutlastsControl(t *testing.T) {
	d := newDesk(t)
	watch := onTerminal(t, d.zero("status --watch"), "NO_COLOR=1").sees("has no workloads")
	plain := piped(t, d.zero("status --watch")).sees("has no workloads")
	piped(t, d.zero("apply web.json --yes")).exits(0)
	watch.sees("0/1")
	wantNotIn(t, plain.sees("0/1").interrupt().exits(0), "\x1b")

	piped(t, d.zero("scale web 9")).exits(0)
	detail := onTerminal(t, d.zero("status web --watch"), "NO_COLOR=1").sees("Unit ")
	must.Do(t, pty.Setsize(detail.keyboard, &pty.Winsize{Cols: 30, Rows: 6}))
	frames := strings.Split(detail.sees("default/web: service, revisi…").interrupt().exits(0), "\x1b[H")
	lines := strings.Split(strings.TrimSuffix(frames[len(frames)-1], "\x1b[J"), "\x1b[K\r\n")
	wantIn(t, frames[len(frames)-1], " more lines")
	for _, line := range lines {
		if len(lines) > 6 || utf8.RuneCountInString(line) >= 30 {
			t.Fatalf("this does not fit: %q", lines)
		}
	}

	must.Do(t, d.server.stop())
	watch.sees("Not up to date: cannot reach control")
	must.Do(t, d.server.start())
	piped(t, d.zero("scale web 7")).exits(0)
	watch.sees("0/7").types("\x03").exits(0)
}

func TestALineIsCutByTheRoomThatItTakes(t *testing.T) {
	for line, want := range map[string]string{
		"short":                    "short",
		"\x1b[31m123456789\x1b[0m": "\x1b[31m123456…\x1b[0m",
		"日本語日本語":                   "日本語…",
		"a\tb":                     "a b",
	} {
		wantText(t, cutToFit(line, 8), want)
	}
}
