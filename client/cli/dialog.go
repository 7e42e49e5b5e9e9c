package cli

import (
	"context"
	"fmt"
)

// Dialog lets the commands that run Zero itself print and ask as the other verbs do.
type Dialog struct{ a *app }

type dialogKey struct{}

// DialogOf gives the dialog of a command's context.
func DialogOf(ctx context.Context) Dialog {
	a, _ := ctx.Value(dialogKey{}).(*app)
	return Dialog{a}
}

// Note tells a person what is happening. It is silent under --json.
func (d Dialog) Note(format string, args ...any) { d.a.note(plain, format, args...) }

// Result prints the value under --json, and else the lines.
func (d Dialog) Result(value any, lines ...string) {
	if d.a.json {
		d.a.out.document(value)
		return
	}
	for _, line := range lines {
		d.a.out.say(plain, "%s", line)
	}
}

// Confirm asks a question that only a yes answers.
func (d Dialog) Confirm(ctx context.Context, question string) error {
	return d.a.confirm(ctx, question)
}

// ConfirmMachine has the user type this machine's name, unless they gave it with --confirm.
func (d Dialog) ConfirmMachine(ctx context.Context, consequence, name, given string) error {
	typed, err := d.a.retype(ctx, given, "machine", name, consequence)
	if err == nil && typed != name {
		err = fmt.Errorf("nothing was changed: this machine's name is %s", name)
	}
	return err
}
