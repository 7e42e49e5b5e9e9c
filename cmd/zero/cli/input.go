package cli

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"
	"time"

	"golang.org/x/term"

	"github.com/zero/zero/schemas/strict"
)

// standardInput stands for standard input wherever a verb takes a file.
const standardInput = "-"

func isTerminal(file *os.File) bool { return term.IsTerminal(int(file.Fd())) }

func openInput(path string) (*os.File, error) {
	if path == standardInput {
		return os.Stdin, nil
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	if info, err := file.Stat(); err == nil && info.IsDir() {
		file.Close()
		return nil, fmt.Errorf("%s is a directory; name a file", path)
	}
	return file, nil
}

// inputName is what messages call a file.
func inputName(path string) string {
	if path == standardInput {
		return "<stdin>"
	}
	return path
}

func readFile(path string) ([]byte, error) { return readAtMost(path, strict.MaxBytes) }

func readAtMost(path string, limit int) ([]byte, error) {
	file, err := openInput(path)
	if err != nil {
		return nil, err
	}
	if file != os.Stdin {
		defer file.Close()
	}
	data, err := io.ReadAll(io.LimitReader(file, int64(limit)+1))
	if len(data) > limit {
		return nil, fmt.Errorf("%s is larger than %d MiB, the most that Zero reads; check that it is the right file", inputName(path), limit>>20)
	}
	return data, err
}

// interruptibly gives up on a read when the context ends. The process is then about to exit.
func interruptibly(ctx context.Context, read func() ([]byte, error)) ([]byte, error) {
	var data []byte
	done := make(chan error, 1)
	go func() {
		var err error
		data, err = read()
		done <- err
	}()
	select {
	case err := <-done:
		return data, err
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
}

// confirm asks a question that only a yes answers.
func (a *app) confirm(ctx context.Context, question string) error {
	if !isTerminal(os.Stdin) {
		return errors.New("nothing was changed: there is no terminal on which to ask; add --yes to go ahead")
	}
	a.notes.write(a.notes.paint(bold, safeLine(question)) + " [y/N] ")
	answer, err := interruptibly(ctx, func() ([]byte, error) { return bufio.NewReader(os.Stdin).ReadBytes('\n') })
	if err != nil {
		a.notes.write("\n")
	}
	if ctx.Err() != nil {
		return stoppedAtPrompt("nothing was changed")
	}
	if word := strings.ToLower(strings.TrimSpace(string(answer))); err != nil || word != "y" && word != "yes" {
		return errors.New("nothing was changed")
	}
	return nil
}

func stoppedAtPrompt(message string) error {
	return &failure{Code: codeInterrupted, Message: message, status: exitInterrupted}
}

// wholeNumber reads an argument that the usage calls by a name.
func wholeNumber(name, text string, least int) (int, error) {
	number, err := strconv.Atoi(text)
	if err != nil || number < least {
		return 0, fmt.Errorf("%s must be a whole number, %d or more, not %q", name, least, text)
	}
	return number, nil
}

// duration is a flag that takes days too, as in 90d. It is zero only when it is not given.
type duration time.Duration

func (d *duration) Type() string { return "DURATION" }

func (d *duration) String() string {
	if *d == 0 {
		return ""
	}
	return time.Duration(*d).String()
}

func (d *duration) Set(text string) error {
	parsed, err := time.ParseDuration(text)
	if count, inDays := strings.CutSuffix(text, "d"); inDays {
		var days uint64
		days, err = strconv.ParseUint(count, 10, 16)
		parsed = time.Duration(days) * day
	}
	if err != nil || parsed <= 0 {
		return errors.New("write a positive number with a unit, such as 30s, 5m, 12h or 90d")
	}
	*d = duration(parsed)
	return nil
}

// seconds rounds up, since the API reads 0 as its default.
func (d *duration) seconds() int { return int((time.Duration(*d) + time.Second - 1) / time.Second) }
