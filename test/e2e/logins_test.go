package e2e

import (
	"strings"
	"testing"

	"github.com/zero/zero/internal/image"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/test/lab"
)

func TestAnExpiredLoginIsReplacedWithoutAnApply(t *testing.T) {
	t.Parallel()
	host := lab.NewHost(t)
	registry := lab.StartRegistry(t, host)
	hub := lab.StartHub(t, registry)
	hub.SplitTokenService(t)
	z := lab.Start(t, lab.Options{Host: host, Env: []string{"SSL_CERT_FILE=" + lab.RegistryCA(t)}})
	registry.Push(lab.Busybox(t).With("team/app:1", image.Layer{"/version": {Text: "1"}}))
	spec := workload("app", ofImage(hub.Address+"/team/app:1", stay, `"pull_secret": "login"`))
	z.PutSecret("login", hub.PullSecret())
	plan := z.Plan(spec)
	hub.ExpireLogin()
	z.ApplyPlan(plan)
	refused := z.WaitUnit("app", "to fail its pull", func(u api.Unit) bool { return strings.Contains(u.Reason, "cannot pull") })

	z.PutSecret("login", hub.PullSecret())
	if again := z.Plan(spec); again.Effect.Changes() || len(again.Changes)+len(again.Warnings) > 0 {
		t.Fatalf("the plan %s: %+v %v", again.Effect.Summary, again.Changes, again.Warnings)
	}
	equal(t, "the pod", z.WaitUnit("app", "to be ready", func(u api.Unit) bool { return u.State == api.UnitReady }).Pod, refused.Pod)
}
