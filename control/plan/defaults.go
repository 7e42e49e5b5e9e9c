package plan

import (
	"cmp"

	"github.com/zero/zero/schemas/spec"
	"github.com/zero/zero/schemas/unit"
)

func fill[T comparable](field *T, value T) { *field = cmp.Or(*field, value) }

// writeDefaults is the one place where defaults come from. replicas is the value that an omitted one takes.
func writeDefaults(s *spec.Spec, replicas int) {
	s.Schema = ""
	fill(&s.SpecVersion, spec.Version)
	fill(&s.Kind, spec.Service)
	podDefaults(&s.Pod, s.Kind)
	settings := &s.Settings
	fill(&settings.DrainTimeoutSeconds, new(24*60*60))
	if s.Kind == spec.Service && settings.Pool == nil {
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

func podDefaults(pod *spec.Pod, kind spec.Kind) {
	for i := range pod.Containers {
		containerDefaults(&pod.Containers[i])
	}
	for i := range pod.Listens {
		fill(&pod.Listens[i].Protocol, spec.TCP)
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
	fill(&c.Limits.CPU, 1)
	fill(&c.Limits.MemoryMiB, 256)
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
