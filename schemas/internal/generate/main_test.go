package main

import (
	"bytes"
	"os"
	"testing"
)

func TestCommittedFilesMatchTheTypes(t *testing.T) {
	t.Chdir("../..")
	files, err := generate()
	if err != nil {
		t.Fatal(err)
	}
	for name, generated := range files {
		if committed, err := os.ReadFile(name); err != nil || !bytes.Equal(committed, generated) {
			t.Errorf("schemas/%s is out of date; run `go generate ./schemas/...` (%v)", name, err)
		}
	}
}
