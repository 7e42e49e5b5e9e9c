package plan

import (
	"bytes"
	"cmp"
	"slices"

	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/spec"
	"github.com/zero/zero/schemas/unit"
)

func fill[T comparable](field *T, value T) { *field = cmp.Or(*field, value) }

// laterDefaults lists the defaults that were added or changed after the first release, oldest first. A new one is appended,
// and none is ever edited or removed: together they tell what each earlier release made of a file.
//
// Each runs before those above it and before firstDefaults, so it sees the spec much as its author wrote it. It must leave a
// new pointer nil, as stored workloads have it: a reader that cannot cope with that then fails in every test, not at an upgrade.
var laterDefaults = []func(*spec.Spec){
	readinessDefault,
}

// readinessDefault is written only where it makes a difference, so that other plans have no line for it.
func readinessDefault(s *spec.Spec) {
	auto := s.Pod
	auto.DefaultReadiness = spec.ReadinessAuto
	for i, c := range auto.Containers {
		if c.Readiness == nil && (auto.ReadinessProbe(i) != nil || auto.ReadinessPort(i) != 0) {
			fill(&s.Pod.DefaultReadiness, spec.ReadinessAuto)
		}
	}
}

// complete writes the defaults into the spec of a stored workload, once its images and secrets are pinned.
//
// Newer defaults must not make a change out of a file that has none. So where an earlier release's defaults give the stored
// settings, or a pod that the running ones need not be replaced for, that part keeps those defaults until it really changes.
func complete(s, stored *spec.Spec, keepsPods func(*spec.Pod) bool) {
	replicas := 1
	if stored.Settings.Replicas != nil {
		replicas = *stored.Settings.Replicas
	}
	given := clone(s)
	keepResolved(&given.Pod, &stored.Pod)
	writeDefaults(s, laterDefaults, replicas)
	for count := range len(laterDefaults) + 1 {
		earlier := clone(given)
		writeDefaults(earlier, laterDefaults[:count], replicas)
		if keepsPods(&earlier.Pod) {
			s.Pod = earlier.Pod
		}
		if bytes.Equal(encode(&earlier.Settings), encode(&stored.Settings)) {
			s.Settings = earlier.Settings
		}
	}
}

// keepResolved restores what was stored of an image where the only difference is how releases read it:
// a field that was not read before, or the names of its architectures.
func keepResolved(pod, stored *spec.Pod) {
	for i := range min(len(pod.Containers), len(stored.Containers)) {
		before := stored.Containers[i].Resolved
		changes := diff("", encode(before), encode(pod.Containers[i].Resolved))
		if !slices.ContainsFunc(changes, func(change api.Change) bool { return change.From != nil && change.Field != "architectures" }) {
			pod.Containers[i].Resolved = clone(before)
		}
	}
}

// writeDefaults writes the defaults of the release that had these later ones. replicas is the value that an omitted one takes.
func writeDefaults(s *spec.Spec, later []func(*spec.Spec), replicas int) {
	for _, write := range slices.Backward(later) {
		write(s)
	}
	firstDefaults(s, replicas)
}

// firstDefaults are those that every stored spec has, so an apply can insist on them. They may grow only inside a new
// object, which no stored spec has. Any other new or changed default belongs in laterDefaults.
func firstDefaults(s *spec.Spec, replicas int) {
	s.Schema = ""
	fill(&s.SpecVersion, spec.Version)
	fill(&s.Kind, spec.Service)
	podDefaults(&s.Pod, s.Kind)
	settings := &s.Settings
	fill(&settings.DrainTimeoutSeconds, new(24*60*60))
	if settings.Autoscale != nil {
		autoscaleDefaults(settings.Autoscale)
	} else if s.Kind == spec.Service && settings.Pool == nil {
		fill(&settings.Replicas, &replicas)
	}
	if s.Kind == spec.CronJob {
		fill(&settings.TimeZone, "UTC")
		fill(&settings.Concurrency, spec.Forbid)
	}
	if s.Kind.RunsToCompletion() {
		fill(&settings.Retries, new(0))
		fill(&settings.TimeoutSeconds, new(0))
		fill(&settings.KeepRuns, 10)
		return
	}
	fill(&settings.Rollout, &spec.Rollout{})
	rollout := settings.Rollout
	if s.Stateful || s.Kind == spec.Daemon {
		fill(&rollout.MaxSurge, new(0))
	}
	fill(&rollout.MaxSurge, new(1))
	if *rollout.MaxSurge == 0 {
		fill(&rollout.MaxUnavailable, new(1))
	}
	fill(&rollout.MaxUnavailable, new(0))
	fill(&rollout.StallSeconds, 300)
}

func autoscaleDefaults(a *spec.Autoscale) {
	if !a.FollowsCPU() {
		fill(&a.Requests, 100)
	}
	if a.Sleeps() {
		fill(&a.IdleSeconds, 300)
	}
}

func podDefaults(pod *spec.Pod, kind spec.Kind) {
	for i := range pod.Containers {
		containerDefaults(&pod.Containers[i])
	}
	for i := range pod.Listens {
		fill(&pod.Listens[i].Protocol, spec.TCP)
		if h := pod.Listens[i].HTTP(); h != nil {
			fill(&h.Path, "/")
			fill(&h.TLS, spec.TLS{Mode: spec.TLSAuto})
		}
	}
	for _, connect := range pod.Connects {
		for i := range connect.Ports {
			fill(&connect.Ports[i].Protocol, spec.TCP)
		}
	}
	for _, set := range pod.Files {
		for name, file := range set {
			if file.Secret != "" {
				fill(&file.Mode, "0400")
			}
			fill(&file.Mode, "0444")
			set[name] = file
		}
	}
	fill(&pod.ShmMiB, 64)
	if kind.RunsToCompletion() {
		fill(&pod.Restart, spec.RestartNever)
	}
	fill(&pod.Restart, spec.RestartAlways)
	fill(&pod.OnConfigChange.Action, spec.ConfigRestart)
	if pod.OnConfigChange.Action == spec.ConfigSignal {
		fill(&pod.OnConfigChange.Signal, "SIGHUP")
	}
	if pod.Policy != nil {
		fill(&pod.Policy.ContractVersion, unit.Version)
		fill(&pod.Policy.ReadyWhen, spec.ReadyOnSignal)
	}
}

func containerDefaults(c *spec.Container) {
	fill(&c.Role, spec.Main)
	fill(&c.Limits.CPU, spec.DefaultCPU)
	fill(&c.Limits.MemoryMiB, spec.DefaultMemoryMiB)
	fill(&c.Limits.Processes, 4096)
	fill(&c.Limits.DiskMiB, 4096)
	fill(&c.Limits.LogMiB, 16)
	fill(&c.Stop.TimeoutSeconds, new(10))
	for _, probe := range []*spec.Probe{c.Readiness, c.Liveness} {
		if probe == nil {
			continue
		}
		fill(&probe.PeriodSeconds, 5)
		fill(&probe.TimeoutSeconds, 2)
		fill(&probe.FailureThreshold, 3)
		if probe.HTTP != nil {
			fill(&probe.HTTP.Path, "/")
		}
	}
}
