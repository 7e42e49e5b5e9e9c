package reconcile

import (
	"slices"
	"time"

	"github.com/zero/zero/control/record"
	"github.com/zero/zero/control/state"
	"github.com/zero/zero/schemas/unit"
)

const (
	// earlyExit is how long a unit must last for its shutdown to be taken for the end of some work.
	earlyExit = 10 * time.Second
	// StallAfterEarlyExits is how many rounds of such exits make a workload count as stalled.
	StallAfterEarlyExits = 3
)

// provePods notes the pods that have shown that they work, and with the first of them the revision.
func (p *pass) provePods() {
	// Nothing is at stake until there is a pod to replace.
	first := p.w.Proven == 0 && !slices.ContainsFunc(p.units, func(u *state.Unit) bool {
		return u.Interrupted || u.Pod != nil && u.Pod.Revision != p.w.Target()
	})
	proven, restarting := p.w.Proven, p.restartIsUnproven()
	for _, u := range p.units {
		if !u.Pod.Live() || !u.Report.Ready || !u.Node.Connected() {
			continue
		}
		believed := first || u.Pod.Revision <= proven && !restarting || u.Content().Pod.ChecksReadiness()
		if u.Pod.Unproven && !believed && !p.waitUntil(u.Report.ReadySince.Add(p.minUptime)) {
			continue
		}
		if interrupted := u.Interrupted && u.Pod.Stop != ""; u.Pod.Unproven || u.Losses > 0 || u.Interrupted != interrupted {
			p.tx.UpdateUnit(u, func(u *record.Unit) { u.Pod.Unproven, u.Losses, u.Interrupted = false, 0, interrupted })
		}
		if u.Pod.Revision == p.w.Target() && u.Report.Revision == p.w.Target() {
			proven = p.w.Target()
		}
	}
	p.setProven(proven)
}

// restartIsUnproven reports whether a restart has pods left to stop, and no proven one to show for it.
// That a revision once started does not mean that it still can.
func (p *pass) restartIsUnproven() bool {
	pending := false
	for _, u := range p.units {
		if !u.Pod.Wanted() || u.Pod.Revision != p.w.Target() {
			continue
		}
		if !u.Outdated() && !u.Pod.Unproven {
			return false
		}
		pending = pending || u.Outdated()
	}
	return pending
}

func (p *pass) setProven(proven int) {
	w, fallback := p.w, 0
	if w.Settings.Pool != nil {
		fallback = w.Fallback
		if proven == w.Target() || fallback != 0 && p.tx.UpdatesInPlace(w.TargetContent(), w.Contents[fallback]) {
			proven, fallback = w.Target(), w.Target()
		}
	}
	if proven != w.Proven || fallback != w.Fallback {
		p.updateWorkload(func(w *record.Workload) { w.Proven, w.Fallback = proven, fallback })
	}
}

// markOverdue times how long each unit goes without a proven and ready pod, through any number of pods, against stall_seconds.
func (p *pass) markOverdue() {
	limit := time.Duration(p.w.Settings.Rollout.StallSeconds) * time.Second
	for _, u := range p.units {
		trying := u.Pod.Wanted() && (!u.Report.Ready || u.Pod.Unproven) || u.Pod.Ended() && !Finished(u)
		switch since := u.Progress.UnreadySince; {
		case u.Pod.Live() && u.Pod.Stop == unit.ReasonShutdown && u.Pod.Unproven:
		case !trying:
			p.setOverdue(u, time.Time{}, false)
		default:
			if since.IsZero() || since.After(p.tx.Now) {
				since = p.tx.Now
			}
			p.setOverdue(u, since, p.waitUntil(since.Add(limit)))
		}
	}
}

func (p *pass) setOverdue(u *state.Unit, since time.Time, overdue bool) {
	if since != u.Progress.UnreadySince || overdue != u.Progress.Overdue {
		p.tx.UpdateProgress(u, func(progress *state.Progress) { progress.UnreadySince, progress.Overdue = since, overdue })
	}
}

// countEarlyExits counts the rounds of new units that signal shutdown before they have been of use. Each is replaced by a new unit,
// so without a back-off the workload would make pods as fast as its nodes can.
func (p *pass) countEarlyExits() {
	pacing := p.w.Pacing
	if pacing.EarlyRevision != p.w.Target() {
		pacing.EarlyExits, pacing.EarlyRevision, pacing.LastEarlyExit = 0, p.w.Target(), time.Time{}
	}
	for _, u := range p.units {
		if u.Pod == nil || u.Pod.Revision != p.w.Target() || !u.CreatedAt.After(pacing.LastEarlyExit) {
			continue
		}
		used := u.Generation > 0 || u.Pod.Busy || u.Report.WasBusy
		switch shutDown := u.Retiring && u.Pod.Stop == unit.ReasonShutdown; {
		case used:
			pacing.EarlyExits = 0
		// A replica that has been ready may well have done its work, but a pool's unit is there to be allocated.
		case shutDown && (u.Pod.Unproven || isPoolMember(u) && p.tx.Now.Sub(u.CreatedAt) < earlyExit):
			pacing.EarlyExits, pacing.LastEarlyExit = pacing.EarlyExits+1, p.tx.Now
		case pacing.EarlyExits > 0 && u.Accepting() && p.waitUntil(u.Report.ReadySince.Add(earlyExit)):
			pacing.EarlyExits = 0
		}
	}
	p.setWorkload(p.tx.SetPacing(p.w.Key, pacing))
}

const generatedKeyLength = 5

// addGenerated adds units under keys that no other has, unless early exits have the workload back off. Fallback is as a unit has it.
func (p *pass) addGenerated(number, fallback int) {
	if pacing := p.w.Pacing; number <= 0 || fallback == 0 && !p.waitOutBackoff(pacing.LastEarlyExit, pacing.EarlyExits-1) {
		return
	}
	for range number {
		key := ""
		for key == "" || p.tx.FindUnit(p.w, key) != nil {
			key = p.tx.NewID()[:generatedKeyLength]
		}
		p.add(record.Unit{Key: key, Fallback: fallback})
	}
}
