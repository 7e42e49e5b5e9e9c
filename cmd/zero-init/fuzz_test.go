package main

import (
	"maps"
	"strings"
	"testing"
)

// Whatever a secret holds, it sets its own variable and no other. The agent refuses one with a NUL.
func FuzzVariables(f *testing.F) {
	f.Add("")
	f.Add("a=b\nPATH=/tmp \xff")
	f.Fuzz(func(t *testing.T, secret string) {
		got := maps.Collect(variables("A=" + secret + "\x00B=last\x00"))
		if got["B"] != "last" || !strings.Contains(secret, "\x00") && (len(got) != 2 || got["A"] != secret) {
			t.Fatalf("it sets %q", got)
		}
	})
}
