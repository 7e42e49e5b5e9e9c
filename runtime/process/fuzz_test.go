package process

import (
	"slices"
	"strings"
	"testing"
)

func FuzzCommandLine(f *testing.F) {
	f.Add("", "")
	f.Add("shim", "-id\x00\x00a b")
	f.Fuzz(func(t *testing.T, program, rest string) {
		program = strings.ReplaceAll(program, "\x00", "")
		if got := arguments(program); len(got) > 0 { // a zombie, or a program that has rewritten its title
			t.Errorf("%q has the arguments %q", program, got)
		}
		if got := arguments(program + "\x00" + rest + "\x00"); !slices.Equal(got, strings.Split(rest, "\x00")) {
			t.Errorf("%q is read as %q", rest, got)
		}
	})
}
