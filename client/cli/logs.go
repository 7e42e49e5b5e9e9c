package cli

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/spf13/cobra"

	"github.com/zero/zero/schemas/api"
)

func (a *app) logs() *cobra.Command {
	var choice unitChoice
	var tail int
	log := logReader{app: a}
	cmd := &cobra.Command{
		Use:   "logs NAME",
		Short: "Print what a container has written",
		Long: `Print what a container has written to standard output and standard error. Without --unit it reads
the newest unit that has a pod. On a terminal, control characters are spelled out.
Where lines are missing, standard error says how many and why.`,
		Example: `  zero logs web
  zero logs web -f --tail 20 --timestamps
  zero logs web --unit 0 -c proxy`,
		ValidArgsFunction: a.complete(a.workloadNames),
	}
	a.namespaced(cmd, func(ctx context.Context, args []string) error {
		if cmd.Flags().Changed("tail") {
			if tail < 0 {
				return usageError(cmd, "--tail must be 0 or more")
			}
			log.tail = strconv.Itoa(tail)
		}
		key, err := choice.pick(ctx, a, args[0], newestUnit)
		if err != nil {
			return err
		}
		log.workload, log.container = args[0], choice.container
		err = log.keepReading(ctx, key)
		if log.follow && ctx.Err() != nil {
			return nil // Ctrl-C is how following usually ends
		}
		return err
	})
	choice.flags(a, cmd)
	choice.containerFlag(a, cmd)
	cmd.Flags().BoolVarP(&log.follow, "follow", "f", false, "go on until the pod ends")
	cmd.Flags().IntVar(&tail, "tail", 0, "start `N` lines from the end (default: all that is kept)")
	cmd.Flags().BoolVar(&log.timestamps, "timestamps", false, "start each line with its time, in UTC")
	return cmd
}

// logReader prints a unit's log. Reading again prints only what is new.
type logReader struct {
	app                       *app
	workload, container, tail string
	follow, timestamps        bool
	cursor                    logCursor
	// open is the stream whose line is not finished.
	open string
	// inGap is set while only gaps have come since the last one was shown. They add up in unshown.
	inGap   bool
	unshown *api.LogGap
}

// keepReading reconnects after a break, once following has begun.
func (l *logReader) keepReading(ctx context.Context, key string) error {
	var away outage
	for first := true; ; first = false {
		err := l.read(ctx, key)
		broke := errors.Is(err, errLogBroke)
		if err == nil || !l.follow || first && !broke {
			return err
		}
		if broke {
			away = outage{}
		}
		err = away.retry(ctx, err)
		if err != nil {
			return err
		}
	}
}

// readRest reads on in the log of a run that has ended. Control knows a run's result sooner than its node has reconnected.
func (l *logReader) readRest(ctx context.Context, key string, err error) error {
	l.app.note(plain, "Waiting for the rest of the log: %v", err)
	var away outage
	for err != nil {
		if away.retry(ctx, err) != nil || time.Since(away.since) > longestOutage {
			return err
		}
		err = l.read(ctx, key)
	}
	return nil
}

var errLogBroke = api.Errorf(api.Unavailable, "the log broke off")

func (l *logReader) read(ctx context.Context, key string) error {
	target := l.app.at(l.workload, key).With("container", l.container).With("follow", trueOrAbsent(l.follow))
	if !l.cursor.started() {
		target = target.With("tail", l.tail)
	}
	body, err := l.app.control.Open(ctx, api.UnitLogs.Endpoint, target, nil)
	if err != nil {
		return err
	}
	defer body.Close()
	defer l.app.out.flush()
	defer l.endGap()
	if l.cursor.cutOff && !l.cursor.started() && l.tail != "" {
		l.print(gapRecord(gapDisconnected)) // the tail is counted from a later end
	}
	l.cursor.rewind()
	records := jsontext.NewDecoder(bufio.NewReaderSize(flushingReader{body, l.app.out}, 64<<10))
	for {
		var line api.LogLine
		err := json.UnmarshalDecode(records, &line)
		if err == io.EOF { //nolint:errorlint // a wrapped EOF is a cut-off record
			if l.cursor.seeking && l.cursor.cutOff {
				l.print(gapRecord(gapDisconnected))
			}
			l.cursor.cutOff = false
			return nil
		} else if err != nil {
			l.cursor.cutOff = true
			if failure := l.app.out.failure(); failure != nil {
				return failure
			}
			return fmt.Errorf("%w: %v", errLogBroke, err)
		}
		if l.cursor.advance(&line) {
			l.print(line)
		}
	}
}

// flushingReader has a screen buffer its text between reads, and flush it before each, since that may wait.
type flushingReader struct {
	from io.Reader
	out  *screen
}

func (r flushingReader) Read(data []byte) (int, error) {
	r.out.flush()
	if err := r.out.failure(); err != nil {
		return 0, err
	}
	defer r.out.buffer()
	return r.from.Read(data)
}

func (l *logReader) print(line api.LogLine) {
	if l.app.json {
		l.app.out.record(line)
		return
	}
	if line.Missing != nil {
		l.addGap(*line.Missing)
	}
	if isOnlyGap(line) {
		return
	}
	l.endGap()
	var text strings.Builder
	text.Grow(len(line.Text) + 1)
	if l.open != "" && l.open != line.Stream {
		text.WriteByte('\n')
	}
	if l.timestamps && l.open != line.Stream {
		text.WriteString(line.Time.UTC().Format("2006-01-02T15:04:05.000000Z "))
	}
	if line.Bytes != nil {
		text.Write(line.Bytes)
	} else {
		text.WriteString(line.Text)
	}
	l.open = line.Stream
	if !line.Partial {
		l.open = ""
		text.WriteByte('\n')
	}
	l.app.out.relay(text.String())
}

// addGap shows a gap at once, but adds up those that follow it directly: a full disk makes many a second.
func (l *logReader) addGap(gap api.LogGap) {
	switch {
	case !l.inGap || gap.Lines == 0:
		l.showGap(gap)
	case l.unshown == nil:
		l.unshown = &gap
	default:
		l.unshown.Lines += gap.Lines
	}
	l.inGap = true
}

func (l *logReader) endGap() {
	if l.unshown != nil {
		l.showGap(*l.unshown)
	}
	l.inGap, l.unshown = false, nil
}

func (l *logReader) showGap(gap api.LogGap) {
	if l.open != "" && gap.Lines > 0 { // what follows is not the rest of that line
		l.app.out.write("\n")
		l.open = ""
	}
	l.app.out.flush()
	what := "lines may be missing here"
	if gap.Lines > 0 {
		what = count(gap.Lines, "line") + " missing here"
	}
	l.app.note(yellow, "zero: %s: %s", what, cmp.Or(gapCauses[gap.Reason], string(gap.Reason)))
}

var gapCauses = map[api.LogGapReason]string{
	api.GapRotated:     "the log keeps only its newest lines, up to the container's limits.log_mib",
	api.GapNotStored:   "the node could not write them; check whether its disk is full",
	api.GapRemoved:     "the pod was removed before all of its log was read",
	api.GapInterrupted: "the node's log keeper was killed, or the node lost power",
	gapDisconnected:    "the connection broke, and the place to go on from was not found again",
}

// relay prints what a process wrote: made safe on a terminal, and unchanged elsewhere.
func (s *screen) relay(text string) {
	if s.terminal {
		text = safeOutput(text)
	}
	s.write(text)
}

func trueOrAbsent(set bool) string {
	if set {
		return "true"
	}
	return ""
}
