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
the newest unit that has a pod. On a terminal, control characters are spelled out.`,
		Example: `  zero logs web
  zero logs web -f --tail 20 --timestamps
  zero logs web --unit 0 -c proxy`,
		ValidArgsFunction: a.complete(a.workloadNames),
	}
	a.online(cmd, func(ctx context.Context, args []string) error {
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

	// latest is the time of the newest record printed, and atLatest how many printed records have that time.
	latest   time.Time
	atLatest int
	// open is the stream whose line is not finished.
	open string
}

// keepReading rides out a break, once following has begun.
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

var errLogBroke = api.Errorf(api.Unavailable, "the log broke off")

func (l *logReader) read(ctx context.Context, key string) error {
	target := l.app.at(l.workload, key).With("container", l.container).With("follow", trueOrAbsent(l.follow))
	if l.latest.IsZero() {
		target = target.With("tail", l.tail)
	}
	body, err := l.app.control.Open(ctx, api.UnitLogs.Endpoint, target, nil)
	if err != nil {
		return err
	}
	defer body.Close()
	defer l.app.out.release()
	resumeAt, repeats := l.latest, l.atLatest
	records := jsontext.NewDecoder(bufio.NewReaderSize(releasingReader{body, l.app.out}, 64<<10))
	for {
		var line api.LogLine
		if err := json.UnmarshalDecode(records, &line); err == io.EOF { //nolint:errorlint // a wrapped EOF is a cut-off record
			return nil
		} else if err != nil {
			return cmp.Or(l.app.out.failure(), fmt.Errorf("%w: %v", errLogBroke, err))
		}
		if repeats > 0 && !line.Time.After(resumeAt) {
			if line.Time.Equal(resumeAt) {
				repeats--
			}
			continue
		}
		repeats = 0
		l.print(line)
	}
}

// releasingReader has a screen hold its text between reads, and show it before each, since that may wait.
type releasingReader struct {
	from io.Reader
	out  *screen
}

func (r releasingReader) Read(data []byte) (int, error) {
	r.out.release()
	if err := r.out.failure(); err != nil {
		return 0, err
	}
	defer r.out.hold()
	return r.from.Read(data)
}

func (l *logReader) print(line api.LogLine) {
	if line.Time.After(l.latest) {
		l.latest, l.atLatest = line.Time, 0
	}
	if line.Time.Equal(l.latest) {
		l.atLatest++
	}
	out := l.app.out
	if l.app.json {
		out.record(line)
		return
	}
	var text strings.Builder
	text.Grow(len(line.Text) + 1)
	if l.open != "" && l.open != line.Stream {
		text.WriteByte('\n')
	}
	if l.timestamps && l.open != line.Stream {
		text.WriteString(line.Time.UTC().Format("2006-01-02T15:04:05.000000Z "))
	}
	text.WriteString(line.Text)
	l.open = line.Stream
	if !line.Partial {
		l.open = ""
		text.WriteByte('\n')
	}
	out.relay(text.String())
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
