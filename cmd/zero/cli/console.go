package cli

import (
	"bufio"
	"context"
	"fmt"
	"os"
	"strings"
)

// Console lets the commands that run Zero itself print and ask as the other verbs do.
type Console struct{ a *app }

type consoleKey struct{}

// ConsoleOf gives the console of a command's context.
func ConsoleOf(ctx context.Context) Console {
	a, _ := ctx.Value(consoleKey{}).(*app)
	return Console{a}
}

// Note tells a person what is happening. It is silent under --json.
func (c Console) Note(format string, args ...any) { c.a.note(plain, format, args...) }

// Result prints the value under --json, and else the lines.
func (c Console) Result(value any, lines ...string) {
	if c.a.json {
		c.a.out.document(value)
		return
	}
	for _, line := range lines {
		c.a.out.say(plain, "%s", line)
	}
}

// Confirm asks a question that only a yes answers.
func (c Console) Confirm(ctx context.Context, question string) error {
	return c.a.confirm(ctx, question)
}

// ConfirmByTyping has the user type a word, unless they gave it with --confirm.
func (c Console) ConfirmByTyping(ctx context.Context, warning, word, given string) error {
	if given == "" && isTerminal(os.Stdin) {
		c.a.notes.write(c.a.notes.paint(bold, safeLine(warning+" Type "+word+" to go ahead:")) + " ")
		answer, _ := interruptibly(ctx, func() ([]byte, error) { return bufio.NewReader(os.Stdin).ReadBytes('\n') })
		given = strings.TrimSpace(string(answer))
	}
	if ctx.Err() != nil {
		return stoppedAtPrompt("nothing was changed")
	}
	if given != word {
		return fmt.Errorf("nothing was changed. %s To go ahead, add --confirm %s", warning, word)
	}
	return nil
}
