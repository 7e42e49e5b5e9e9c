package main

import (
	"fmt"
	"strings"

	"github.com/zero/zero/test/lab"
)

const (
	folderSpecs  = 200
	folderImages = 10
)

// planFolder plans YAML specs that connect to and wait for each other, and share a few images of a registry.
func planFolder(t *trial) {
	z, registry := t.side.(*zeroSide), lab.StartRegistry(t, t.host)
	z.zero.Env = []string{"SSL_CERT_FILE=" + lab.RegistryCA(t)}
	z.zero.Stop()
	z.zero.Start()
	z.zero.PutSecret("login", registry.PullSecret())
	var images []string
	for i := range folderImages {
		name, _ := registry.Push(lab.Busybox(t).With(fmt.Sprintf("app-%d:1", i)))
		images = append(images, name)
	}
	for i := range folderSpecs {
		after := ""
		if i > 0 {
			after = fmt.Sprint("app-", i/2)
		}
		t.write(fmt.Sprintf("stack/app-%d.yaml", i), `
name: app-%d
pod:
  containers:
    - name: app
      image: %s
      pull_secret: login
      env: {NUMBER: %[1]d}
  listens: [{name: http, port: 80}]
  connects: [{workload: app-%[3]d, port: http}]
settings: {replicas: 0, after: [%[4]s]}
`, i, images[i%folderImages], (i+1)%folderSpecs, after)
	}
	measure := func(row, totals string) {
		for range 3 * t.rounds {
			var plan strings.Builder
			t.record(row, z.timeOutput(&plan, "plan", t.file("stack")))
			t.expect("plans with "+totals, strings.Count(plan.String(), fmt.Sprintf("default: %d %s\n", folderSpecs, totals)), 1)
		}
	}
	t.rest()
	measure("plan-folder", "to create")
	z.timeCLI("apply", "--yes", t.file("stack"))
	measure("plan-folder-stored", "unchanged")
}
