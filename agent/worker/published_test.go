package worker

import (
	"testing"
	"time"

	"github.com/zero/zero/schemas/link"
	"github.com/zero/zero/schemas/unit"
)

func TestControlHearsOfFewOfAPodsChangesAndAlwaysOfTheLast(t *testing.T) {
	w, now, told := &Worker{}, time.Unix(1e9, 0), 0
	var again time.Time
	report := func(lifecycle link.LifecycleStatus) (whole bool) {
		status := link.PodStatus{Lifecycle: lifecycle}
		again = w.pacePublished(&status, now)
		w.reported = status
		return status.Lifecycle.Published == lifecycle.Published
	}
	for range 5000 { // ten seconds
		now = now.Add(2 * time.Millisecond)
		if report(link.LifecycleStatus{Published: new(unit.Published)}) {
			told++
		}
	}
	if most := publishBurst + 10*publishesPerSecond; told > most || told < most-5 {
		t.Fatalf("control is told of %d changes", told)
	}
	last := link.LifecycleStatus{Published: new(unit.Published)}
	for report(last) {
		last.Published = new(unit.Published)
	}
	now = again
	if !report(last) {
		t.Fatal("the last change is not told at the time that was asked for")
	}
	if !report(link.LifecycleStatus{Published: new(unit.Published), JoinsAnswered: 1}) {
		t.Fatal("the answer to a join goes with old counts")
	}
}
