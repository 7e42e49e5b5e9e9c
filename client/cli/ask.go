package cli

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"
)

func yesFlag(cmd *cobra.Command, yes *bool) {
	cmd.Flags().BoolVarP(yes, "yes", "y", false, "do not ask")
}

func confirmFlag(cmd *cobra.Command, name *string) {
	cmd.Flags().StringVar(name, "confirm", "", "the `VOLUME`'s name again, in place of typing it when asked")
}

var errDeclined = errors.New("nothing was changed")

// ask reads one line from the terminal. The flag is what a script gives in its place.
func (a *app) ask(ctx context.Context, prompt, flag string) (string, error) {
	if !isTerminal(os.Stdin) {
		return "", fmt.Errorf("%w: there is no terminal on which to ask; add %s to go ahead", errDeclined, flag)
	}
	a.notes.write(prompt + " ")
	answer, err := interruptibly(ctx, func() ([]byte, error) { return bufio.NewReader(os.Stdin).ReadBytes('\n') })
	if err != nil {
		a.notes.write("\n")
		err = errDeclined
	}
	if ctx.Err() != nil {
		err = interrupted(errDeclined.Error())
	}
	return strings.TrimSpace(string(answer)), err
}

// aboutCluster names the cluster before a question, unless the verb calls none.
func (a *app) aboutCluster(question string) string {
	if a.config.URL == "" {
		return question
	}
	return "Cluster " + a.config.label() + ": " + question
}

// confirm asks a question that only a yes answers.
func (a *app) confirm(ctx context.Context, question string) error {
	answer, err := a.ask(ctx, a.notes.paint(bold, safeLine(a.aboutCluster(question)))+" [y/N]", "--yes")
	if word := strings.ToLower(answer); err == nil && word != "y" && word != "yes" {
		return errDeclined
	}
	return err
}

// retype gives a thing's name as --confirm gave it, or else as a person types it. The caller, or control, judges it.
func (a *app) retype(ctx context.Context, given, noun, name, consequence string) (string, error) {
	if given != "" {
		return given, nil
	}
	return a.ask(ctx, safeLine(a.aboutCluster(consequence))+"\n"+a.notes.paint(bold, "Type the "+noun+"'s name to go ahead:"),
		"--confirm "+name)
}
