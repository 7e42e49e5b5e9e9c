package cli

import (
	"context"
	"fmt"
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

// ConfirmMachine has the user type this machine's name, unless they gave it with --confirm.
func (c Console) ConfirmMachine(ctx context.Context, consequence, name, given string) error {
	typed, err := c.a.retype(ctx, given, "machine", name, consequence)
	if err == nil && typed != name {
		err = fmt.Errorf("nothing was changed: this machine's name is %s", name)
	}
	return err
}
