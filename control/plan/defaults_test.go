package plan

import (
	"fmt"
	"net/netip"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/zero/zero/control/record"
	"github.com/zero/zero/control/state"
	"github.com/zero/zero/internal/must"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/spec"
)

// cluster plans and applies specs of one workload, whose image is in a registry.
type cluster struct {
	*testing.T
	tx    *state.Tx
	image spec.Resolved
}

func (c *cluster) plan(request Request) (*Draft, error) {
	request.Namespace, request.Name = spec.DefaultNamespace, "web"
	request.Answers = map[Lookup]Answer{{Image: "web:1"}: {Resolved: c.image}}
	draft, _, err := Make(c.tx.View, &request)
	return draft, err
}

// apply requires that the plan is accepted, and that it changes these fields alone.
func (c *cluster) apply(request Request, fields ...string) spec.Spec {
	c.Helper()
	plan := must.Get(c.plan(request)).Plan()
	var changed []string
	for _, change := range plan.Changes {
		changed = append(changed, change.Field)
	}
	if plan.ExpectedRevision != 0 && (!slices.Equal(changed, fields) || plan.Effect.Changes() != (len(fields) > 0)) {
		c.Fatalf("the plan (%s) changes %q, want %q", plan.Effect.Summary, changed, fields)
	}
	change, err := Prepare(spec.DefaultNamespace, "web", plan.Apply())
	if err == nil {
		_, err = change.Store(c.tx, api.Identity{Name: "test", Roles: []api.NamespaceRole{{Role: api.Admin}}})
	}
	if err != nil {
		c.Fatalf("%v %v", err, api.AsError(err).Details)
	}
	return *clone(new(must.Get(c.tx.Workload(spec.DefaultNamespace, "web")).Spec()))
}

func newCluster(t *testing.T) *cluster {
	c := &cluster{T: t, image: spec.Resolved{
		Digest: "sha256:1", Repository: "docker.io/library/web", Architectures: []string{"amd64"},
		Command: []string{"web"}, Args: []string{}, User: "0", WorkingDir: "/", StopSignal: "SIGTERM",
	}}
	c.tx = state.NewTx(time.Unix(0, 0), state.RandomID)
	c.tx.UpdateCluster(func(cluster *record.Cluster) { cluster.ServiceSubnet = netip.MustParsePrefix("10.207.0.0/16") })
	state.Namespaces.Put(c.tx, spec.DefaultNamespace, &record.Namespace{Name: spec.DefaultNamespace})
	return c
}

// file is a spec as its author keeps it.
func file(argument, text string, replicas int) Request {
	decoded, faults := spec.Decode(fmt.Appendf(nil, `{"name": "web", "settings": {"replicas": %d}, "pod": {
		"containers": [{"name": "web", "image": "web:1", "args": [%q]}], "listens": [{"name": "http", "port": 80}],
		"files": {"conf": {"a": {"text": %q}}}, "on_config_change": {"action": "none"}}}`, replicas, argument, text))
	return Request{Spec: decoded, Faults: faults}
}

func TestNewDefaultsWaitForARealChange(t *testing.T) {
	c, present := newCluster(t), laterDefaults
	t.Cleanup(func() { laterDefaults = present })

	laterDefaults = nil
	first := c.apply(file("one", "a", 1))

	// This release adds pod.default_readiness, and reads one more field from images.
	laterDefaults = present[:1]
	c.image.HealthCheck = &spec.HealthCheck{Command: []string{"check"}, PeriodSeconds: 1, TimeoutSeconds: 1, FailureThreshold: 1}
	c.apply(file("one", "a", 1))
	c.apply(Request{Spec: *clone(&first)})
	c.apply(file("one", "a", 2), "settings.replicas")
	c.apply(file("one", "b", 2), "pod.files.conf.a.text")
	const web, check = "pod.containers[0].", "pod.containers[0].resolved.health_check."
	added := []string{
		web + "args", check + "command", check + "period_seconds", check + "timeout_seconds", check + "failure_threshold",
		"pod.default_readiness",
	}
	second := c.apply(file("two", "b", 2), added...)

	// A later one adds a field to the pod and to the settings, and changes a default of each.
	laterDefaults = append(slices.Clone(laterDefaults), func(s *spec.Spec) {
		fill(&s.Pod.Containers[0].WorkingDir, "/new")
		fill(&s.Pod.ShmMiB, 128)
		fill(&s.Settings.StopAfterIdleSeconds, 60)
		fill(&s.Settings.DrainTimeoutSeconds, new(5))
	})
	c.apply(file("two", "b", 2))
	c.apply(file("three", "b", 2), web+"args", web+"working_dir", "pod.shm_mib")
	c.apply(file("three", "b", 3), "settings.replicas", "settings.drain_timeout_seconds", "settings.stop_after_idle_seconds")

	back := c.apply(Request{Spec: spec.Spec{Pod: *clone(&second.Pod)}, RolledBackFrom: 3}, web+"args", web+"working_dir", "pod.shm_mib")
	if !reflect.DeepEqual(back.Pod, second.Pod) {
		t.Errorf("the rollback gave %s, want %s", encode(&back.Pod), encode(&second.Pod))
	}
	c.apply(file("two", "b", 3))
	back = c.apply(Request{Spec: spec.Spec{Pod: *clone(&first.Pod)}, RolledBackFrom: 1},
		slices.Insert(added, len(added)-1, "pod.files.conf.a.text")...)
	if !reflect.DeepEqual(back.Pod, first.Pod) {
		t.Errorf("the rollback gave %s, want %s", encode(&back.Pod), encode(&first.Pod))
	}
	c.apply(file("one", "a", 3))
}

// samples has each object that the first release's defaults reach into, with nothing that can be left out.
var samples = []string{
	`{"name": "a", "stateful": true, "pod": {"containers": [{"name": "a", "image": "a", "readiness": {"http": {"port": 1}}}],
		"listens": [{"name": "a", "port": 1}], "connects": [{"cidr": "10.0.0.0/8", "ports": [{"port": 1}]}],
		"files": {"a": {"a": {"text": ""}}}, "volumes": {"a": {"size_mib": 16}}, "policy": {}}}`,
	`{"name": "a", "pod": {"containers": [{"name": "a", "image": "a"}], "listens": [{"name": "a", "port": 1}]},
		"settings": {"pool": {"ready": 1, "max": 1}}}`,
	`{"name": "a", "kind": "cron_job", "pod": {"containers": [{"name": "a", "image": "a"}]}, "settings": {"schedule": "@daily"}}`,
}

func TestTheFirstDefaultsNeverChange(t *testing.T) {
	var written []string
	for _, sample := range samples {
		s, _ := spec.Decode([]byte(sample))
		given := encode(&s)
		firstDefaults(&s, 1)
		for _, change := range diff("", given, encode(&s)) {
			written = append(written, fmt.Sprintf("%s=%s", change.Field, change.To))
		}
	}
	slices.Sort(written)
	if got := strings.Join(slices.Compact(written), "\n") + "\n"; got != string(must.Get(os.ReadFile("testdata/first-defaults.txt"))) {
		t.Errorf("stored specs have no other defaults than those in testdata, so put yours in laterDefaults; these are written:\n%s", got)
	}
}

// A stored workload has nil for a new pointer. If new plans had a value there, no other test would meet that nil.
func TestLaterDefaultsSetNoNewPointer(t *testing.T) {
	var compare func(field string, first, later reflect.Value)
	compare = func(field string, first, later reflect.Value) {
		switch first.Kind() {
		case reflect.Pointer:
			if first.IsNil() != later.IsNil() {
				t.Errorf("%s is nil in stored workloads: leave it so, and read it through a method that knows the default", field)
			} else if !first.IsNil() {
				compare(field, first.Elem(), later.Elem())
			}
		case reflect.Struct:
			for i := range first.NumField() {
				compare(field+"."+first.Type().Field(i).Name, first.Field(i), later.Field(i))
			}
		case reflect.Slice:
			for i := range min(first.Len(), later.Len()) {
				compare(field, first.Index(i), later.Index(i))
			}
		default:
		}
	}
	for _, sample := range samples {
		first, _ := spec.Decode([]byte(sample))
		later := clone(&first)
		firstDefaults(&first, 1)
		writeDefaults(later, laterDefaults, 1)
		compare("Spec", reflect.ValueOf(first), reflect.ValueOf(*later))
	}
}

func TestAStatefulWorkloadMustSayWhatBecomesOfItsImagesVolumes(t *testing.T) {
	c := newCluster(t)
	stateful := func(argument, mounts string) Request {
		decoded, faults := spec.Decode(fmt.Appendf(nil, `{"name": "web", "stateful": true, "pod": {"scratch": {"s": {"size_mib": 1}},
			"containers": [{"name": "web", "image": "web:1", "args": [%q], "mounts": [%s]}]}}`, argument, mounts))
		return Request{Spec: decoded, Faults: faults}
	}
	c.apply(stateful("one", ""))

	c.image.Volumes = []string{"/var/lib/db/"}
	c.apply(stateful("one", ""))
	for at, accepted := range map[string]bool{"/var/lib/db": true, "/var": true, "/var/lib/db/data": true, "/var/lib/db2": false} {
		_, err := c.plan(stateful("two", fmt.Sprintf(`{"scratch": "s", "path": %q}`, at)))
		if (err == nil) != accepted || err != nil && !strings.Contains(err.Error(), `VOLUME at "/var/lib/db"`) {
			t.Errorf("with a mount at %s: %v", at, err)
		}
	}
}
