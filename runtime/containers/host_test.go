package containers

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/zero/zero/internal/must"
)

func TestOnlyANewRuncIsSparedTheIDMappings(t *testing.T) {
	for version, want := range map[string]bool{
		"runc version 1.1.5+ds1\ncommit: 1.1.5+ds1-1\n": false, "runc version 1.2.0-rc.1\n": true, "runc version 1.10.3\n": true,
		"runc version 2.0.0\n": true, "runc version unknown\n": false, "crun version 1.21\n": false, "": false,
	} {
		r := Runtime{ociRuntime: ociRuntime{readsIDMappings: readsIDMappings(version)}}
		linux := must.Get(r.ociSpec(t.Context(), &Spec{ID: "c"})).Linux
		if spared := linux.UIDMappings == nil && linux.GIDMappings == nil; spared != want {
			t.Errorf("%q is given the mappings %v", version, linux.UIDMappings)
		}
	}
}

func TestSwapIsLimitedUnlessTheKernelDoesNotCountIt(t *testing.T) {
	for files, want := range map[string]bool{
		"init.scope/memory.max init.scope/memory.swap.max": true,
		"init.scope/memory.max":                            false,
		"a/cgroup.procs b/memory.max b/memory.swap.max":    true,
		"memory.max memory.swap.max":                       true, // the root of a cgroup namespace
		"memory.max":                                       false,
		"cgroup.procs":                                     true,
	} {
		root := t.TempDir()
		for file := range strings.FieldsSeq(files) {
			must.Do(t, os.MkdirAll(filepath.Join(root, filepath.Dir(file)), 0o755))
			must.Do(t, os.WriteFile(filepath.Join(root, file), nil, 0o644))
		}
		if got := unifiedCountsSwap(root); got != want {
			t.Errorf("with %s: got %t", files, got)
		}
	}
}
