package worker

import (
	"slices"
	"time"

	"golang.org/x/time/rate"

	"github.com/zero/zero/schemas/link"
	"github.com/zero/zero/schemas/unit"
)

// A token bucket limits how often control hears of a pod's own changes to its labels and counts. Changes that find it empty merge.
const (
	publishesPerSecond = 20
	publishBurst       = 40
	// publishTokenBytes is how much of what is published costs a further token.
	publishTokenBytes = 4 << 10
)

// pacePublished holds a change back in a status while the bucket is empty. It gives the time at which to report again.
func (w *Worker) pacePublished(status *link.PodStatus, now time.Time) (again time.Time) {
	next, last := &status.Lifecycle, &w.reported.Lifecycle
	// Control chooses units by these, and adds its own unanswered takes to the counts, so the counts must be as new.
	released := slices.ContainsFunc(next.Events, func(e link.Event) bool {
		return e.Type == unit.EventReleased && (len(last.Events) == 0 || e.Number > last.Events[len(last.Events)-1].Number)
	})
	urgent := released || next.Answered != last.Answered || next.JoinsAnswered != last.JoinsAnswered || status.Ready != w.reported.Ready
	if next.Published == last.Published || urgent {
		return again
	}
	if w.publishing == nil {
		w.publishing = rate.NewLimiter(publishesPerSecond, publishBurst)
	}
	cost := min(publishBurst, 1+next.Published.Bytes()/publishTokenBytes)
	if w.publishing.AllowN(now, cost) {
		return again
	}
	next.Published = last.Published
	return now.Add(time.Millisecond + time.Duration((float64(cost)-w.publishing.TokensAt(now))*float64(time.Second)/publishesPerSecond))
}
