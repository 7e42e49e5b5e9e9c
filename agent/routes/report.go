package routes

import (
	"cmp"
	"log/slog"
	"reflect"
	"slices"
	"time"

	"github.com/zero/zero/agent/proxy"
	"github.com/zero/zero/internal/loop"
	"github.com/zero/zero/network/nft"
	"github.com/zero/zero/network/podnet"
	"github.com/zero/zero/schemas/link"
)

// progress counts snapshots too, since each of control's sessions has sequences of its own.
type progress struct{ session, sequence uint64 }

// committed is an update that the firewall has. It counts as applied once the flows that it moves or cuts are gone,
// and every proxy has it too, since control stops a pod on hearing so.
type committed struct {
	progress
	rerouted <-chan struct{}
	proxied  uint64
}

type status struct {
	applied progress
	pending []committed
	// proxyChanged is closed, and replaced, with each new status of the proxy.
	proxy        proxy.Status
	proxyChanged chan struct{}
	// proxyPorts are those that the table has, and firewalled says what else closes each.
	proxyPorts []uint16
	firewalled map[uint16][]string
	ingress    link.IngressStatus
	// warnings is what control is told of problems and clearErr.
	warnings, problems []string
	clearErr           error
	// The denials of each pod, and the pods whose denials have changed since the last report.
	packets, names map[string][]link.Denial
	unreported     map[string]bool
}

func newStatus() status {
	return status{
		packets: map[string][]link.Denial{}, names: map[string][]link.Denial{}, unreported: map[string]bool{},
		proxyChanged: make(chan struct{}), firewalled: map[uint16][]string{},
	}
}

func (s *status) commit(done committed) {
	if last := len(s.pending) - 1; last >= 0 && s.pending[last].rerouted == done.rerouted && s.pending[last].proxied == done.proxied {
		s.pending = s.pending[:last]
	}
	s.pending = append(s.pending, done)
}

// refreshStatus brings the progress and the warnings up to date. The mutex is held.
func (r *Routes) refreshStatus() {
	s, applied := &r.status, r.status.applied
	for len(s.pending) > 0 && loop.IsClosed(s.pending[0].rerouted) && s.pending[0].proxied <= s.proxy.Applied {
		applied, s.pending = s.pending[0].progress, s.pending[1:]
	}
	ingress, closed := r.ingressStatus()
	warnings := slices.Concat(s.problems, messages(s.clearErr), closed)
	slices.Sort(warnings)
	warnings = slices.Compact(warnings)
	if applied != s.applied || !slices.Equal(warnings, s.warnings) || !reflect.DeepEqual(ingress, s.ingress) {
		s.applied, s.warnings, s.ingress = applied, warnings, ingress
		loop.Wake(r.changed)
	}
}

func messages(errs ...error) (texts []string) {
	for _, err := range errs {
		if err != nil {
			texts = append(texts, err.Error())
		}
	}
	return texts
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
	r.refreshStatus()
	report := link.NetworkStatus{
		PublicKey: r.mesh.Key.PublicKey().String(), Endpoint: r.config.Endpoint, PublicAddress: r.config.PublicAddress,
		Warnings: r.status.warnings, Ingress: r.status.ingress, Denials: map[string][]link.Denial{},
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
	for pod, changed := range r.status.unreported {
		if changed {
			report.Denials[pod] = slices.Concat(r.status.names[pod], r.status.packets[pod])
		}
	}
	clear(r.status.unreported)
	return report
}

// SetDeniedNames takes what dns.Server.Denials gave.
func (r *Routes) SetDeniedNames(denials map[string][]link.Denial) {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	for pod, names := range denials {
		r.setDenials(r.status.names, pod, names)
	}
}

func (r *Routes) setDenials(kind map[string][]link.Denial, pod string, denials []link.Denial) {
	if r.model.pods[pod] != nil && !slices.Equal(kind[pod], denials) {
		kind[pod], r.status.unreported[pod] = denials, true
		loop.Wake(r.changed)
	}
}

// readDenials returns when to look again, since the kernel does not say when one is forgotten.
func (r *Routes) readDenials() <-chan time.Time {
	byLink, err := r.table.Denials()
	if err != nil {
		slog.Warn("reading refused connections", "error", err)
		return nil
	}
	r.mutex.Lock()
	defer r.mutex.Unlock()
	for pod := range r.model.pods {
		denials := byLink[podnet.Name(pod)]
		slices.SortFunc(denials, func(a, b link.Denial) int {
			return cmp.Or(cmp.Compare(b.Count, a.Count), a.Address.Compare(b.Address), cmp.Compare(a.Port.Number, b.Port.Number))
		})
		r.setDenials(r.status.packets, pod, denials)
	}
	if len(byLink) == 0 {
		return nil
	}
	return time.After(nft.DenialRetention)
}
