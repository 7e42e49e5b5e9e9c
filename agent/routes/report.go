package routes

import (
	"cmp"
	"log/slog"
	"slices"
	"time"

	"github.com/zero/zero/internal/loop"
	"github.com/zero/zero/network/nft"
	"github.com/zero/zero/network/podnet"
	"github.com/zero/zero/schemas/link"
)

// progress counts snapshots too, since each of control's sessions has sequences of its own.
type progress struct{ session, sequence uint64 }

type status struct {
	applied        progress
	warnings       []string
	packets, names map[string][]link.Refusal
	unreported     map[string]bool
}

func newStatus() status {
	return status{packets: map[string][]link.Refusal{}, names: map[string][]link.Refusal{}, unreported: map[string]bool{}}
}

func (s *status) set(applied progress, warnings []string, failures ...error) (changed bool) {
	for _, err := range failures {
		if err != nil {
			warnings = append(warnings, err.Error())
		}
	}
	slices.Sort(warnings)
	warnings = slices.Compact(warnings)
	changed = applied != s.applied || !slices.Equal(warnings, s.warnings)
	s.applied, s.warnings = applied, warnings
	return changed
}

func (s *status) forget(pod string) {
	delete(s.packets, pod)
	delete(s.names, pod)
	delete(s.unreported, pod)
}

// Changed says that Report has news.
func (r *Routes) Changed() <-chan struct{} { return r.changed }

// Report is what to tell control. A session's first has every pod's refusals, and the rest those that changed.
// Take the first before passing any of that session's messages to Update.
func (r *Routes) Report(first bool) link.NetworkStatus {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	report := link.NetworkStatus{
		PublicKey: r.mesh.Key.PublicKey().String(), Endpoint: r.config.Endpoint, PublicAddress: r.config.PublicAddress,
		Warnings: r.status.warnings, Refusals: map[string][]link.Refusal{},
	}
	if first {
		// Whatever was applied so far was numbered by an earlier session.
		r.model.session++
		r.model.sequence = 0
		for pod := range r.model.pods {
			r.status.unreported[pod] = len(r.status.names[pod])+len(r.status.packets[pod]) > 0
		}
	}
	if r.status.applied.session == r.model.session {
		report.Applied = r.status.applied.sequence
	}
	for pod, news := range r.status.unreported {
		if news {
			report.Refusals[pod] = slices.Concat(r.status.names[pod], r.status.packets[pod])
		}
	}
	clear(r.status.unreported)
	return report
}

// NamesRefused takes what dns.Server.Refusals gave.
func (r *Routes) NamesRefused(refusals map[string][]link.Refusal) {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	for pod, names := range refusals {
		r.setRefusals(r.status.names, pod, names)
	}
}

func (r *Routes) setRefusals(kind map[string][]link.Refusal, pod string, refusals []link.Refusal) {
	if r.model.pods[pod] != nil && !slices.Equal(kind[pod], refusals) {
		kind[pod], r.status.unreported[pod] = refusals, true
		loop.Wake(r.changed)
	}
}

// readRefusals returns when to look again, since the kernel does not say when one is forgotten.
func (r *Routes) readRefusals() <-chan time.Time {
	byLink, err := r.table.Refusals()
	if err != nil {
		slog.Warn("reading refused connections", "error", err)
		return nil
	}
	r.mutex.Lock()
	defer r.mutex.Unlock()
	for pod := range r.model.pods {
		refusals := byLink[podnet.Name(pod)]
		slices.SortFunc(refusals, func(a, b link.Refusal) int {
			return cmp.Or(cmp.Compare(b.Count, a.Count), a.Address.Compare(b.Address), cmp.Compare(a.Port.Number, b.Port.Number))
		})
		r.setRefusals(r.status.packets, pod, refusals)
	}
	if len(byLink) == 0 {
		return nil
	}
	return time.After(nft.RefusalMemory)
}
