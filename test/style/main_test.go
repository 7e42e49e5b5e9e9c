package main

import (
	"strings"
	"testing"

	"golang.org/x/tools/go/analysis/analysistest"

	"github.com/zero/zero/internal/must"
)

func TestEachRuleRefusesWhatItShouldAndNoMore(t *testing.T) {
	dir, remove, err := analysistest.WriteFiles(map[string]string{"a/a.go": `package a
import "cmp"
func f(m map[int]int) (err error) {
	if clear(m); err != nil { // want "line of its own"
	}
	switch err = f(m); { // want "line of its own"
	}
	if n := cmp.Or(m[0], 1); n > 0 {
	}
	_ = "` + strings.Repeat("é", 130) + `"
	_ = "` + strings.Repeat("x", 112) + `" // want "141 colu"
	return cmp.Or(f(m), f(m)) // want "first error"
}
`})
	must.Do(t, err)
	defer remove()
	analysistest.Run(t, dir, analyzer, "a")
}
