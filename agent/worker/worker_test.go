package worker

import (
	"net/netip"
	"runtime"
	"testing"
	"weak"

	"github.com/zero/zero/agent/journal"
	"github.com/zero/zero/agent/pod"
	"github.com/zero/zero/schemas/link"
	"github.com/zero/zero/schemas/spec"
)

// A container's watches keep the pod as it was when they began, for as long as the container runs.
func TestACopyOfAPodKeepsNoReplacedSecretInMemory(t *testing.T) {
	content := spec.Pod{Containers: []spec.Container{{Name: "c", Stop: spec.Stop{TimeoutSeconds: new(1)}}}}
	for verb, take := range map[pod.Verb]func(*Worker, *link.Revision){
		pod.Prepare: func(w *Worker, revision *link.Revision) {
			revision.Pod, w.desired.revision, w.routed.added = content, revision, true
			w.step(t.Context()) // it starts nothing, since the journal cannot be written
			w.desired.revision = nil
		},
		pod.Swap: func(w *Worker, revision *link.Revision) {
			record, _ := w.perform(t.Context(), w.snapshot(), pod.Action{Verb: pod.Swap}, revision)
			record()
		},
	} {
		absent := t.TempDir() + "/absent"
		factory := &Factory{Slots: new(Slots), Journal: journal.Journal{Memory: absent, Disk: absent}, Report: func(link.PodStatus) {}}
		w := factory.Adopt(journal.Entry{Node: link.Node{Subnet: netip.MustParsePrefix("10.0.0.0/22")}, Pod: pod.Make("p", 1, content)})
		revision := &link.Revision{Revision: 2, Secrets: []link.Secret{{Value: make([]byte, 64)}}}
		secret := weak.Make(&revision.Secrets[0].Value[0])
		take(w, revision)
		watched := w.snapshot()
		runtime.GC()
		if secret.Value() != nil || watched.Pod.Revision != 2 {
			t.Errorf("after a %s to revision %d, its secret is kept: %t", verb, watched.Pod.Revision, secret.Value() != nil)
		}
		runtime.KeepAlive(watched)
	}
}
