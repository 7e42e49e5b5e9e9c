package cli

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"time"
	"unicode/utf8"

	"golang.org/x/term"
	"golang.org/x/text/width"

	"github.com/zero/zero/schemas/api"
)

// frameTimeout keeps a control that hangs from freezing a view with no word of it.
const frameTimeout = 10 * time.Second

// live shows what draw prints, again and again until it is interrupted. On a terminal each frame
// replaces the last and is cut to fit. Elsewhere each frame that differs follows the last.
func (a *app) live(ctx context.Context, interval time.Duration, draw func(context.Context, *app) error) error {
	resized, stop := watchResizes()
	defer stop()
	var good, last string
	for first := true; a.out.failure() == nil; first = false {
		frame, err := a.frame(ctx, draw)
		switch {
		case ctx.Err() != nil:
			return nil
		case err == nil:
			good = frame
		case first || !api.Is(err, api.Unavailable):
			return err
		case a.json:
			frame = good
		default:
			frame = a.out.paint(red, safeLine("Not up to date: "+err.Error())) + "\n" + good
		}
		if a.out.live && !a.json {
			if first {
				a.out.write(strings.Repeat("\n", a.out.rows()-1)) // what was on the screen scrolls away, and is not lost
			}
			a.out.redraw(frame)
		} else if frame != last {
			a.out.write(frame)
		}
		last = frame
		select {
		case <-ctx.Done():
			return nil
		case <-resized:
		case <-time.After(interval):
		}
	}
	return nil
}

// frame gives what draw prints.
func (a *app) frame(ctx context.Context, draw func(context.Context, *app) error) (string, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, frameTimeout, errNoAnswer)
	defer cancel()
	drawer := *a
	drawer.out = &screen{capture: new(strings.Builder), colour: a.out.colour}
	drawer.notes = drawer.out
	err := errors.Join(draw(ctx, &drawer), drawer.out.failure())
	return drawer.out.capture.String(), err
}

func (s *screen) size() (columns, rows int) {
	columns, rows, err := term.GetSize(int(s.file.Fd()))
	if err != nil || columns < 2 || rows < 3 {
		return 80, 24
	}
	return columns, rows
}

func (s *screen) rows() int {
	_, rows := s.size()
	return rows
}

// redraw leaves the last row empty, so that nothing scrolls.
func (s *screen) redraw(frame string) {
	columns, rows := s.size()
	lines := strings.Split(strings.TrimSuffix(frame, "\n"), "\n")
	if len(lines) >= rows {
		lines = append(lines[:rows-2], fmt.Sprintf("… and %d more lines", len(lines)-rows+2))
	}
	var out strings.Builder
	out.WriteString("\x1b[H")
	for _, line := range lines {
		out.WriteString(cutToFit(line, columns) + "\x1b[K\n")
	}
	s.write(out.String() + "\x1b[J")
}

var colourCode = regexp.MustCompile(`^\x1b\[[0-9]*m`)

// cutToFit keeps a line short of the last column, where terminals differ. Colour codes take no room, and all stay.
func cutToFit(line string, columns int) string {
	var out strings.Builder
	for used := 0; line != ""; {
		if code := colourCode.FindString(line); code != "" {
			out.WriteString(code)
			line = line[len(code):]
			continue
		}
		r, size := utf8.DecodeRuneInString(line)
		line = line[size:]
		cells := 1
		if kind := width.LookupRune(r).Kind(); kind == width.EastAsianWide || kind == width.EastAsianFullwidth {
			cells = 2
		} else if r == '\t' {
			r = ' '
		}
		if used+cells < columns-1 {
			out.WriteRune(r)
		} else if used < columns-1 {
			out.WriteRune('…')
		}
		used += cells
	}
	return out.String()
}
