package wording

import (
	"fmt"
	"maps"
	"net"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/spec"
	"github.com/zero/zero/schemas/unit"
)

// UnitState is a unit's state, with what its process has said and whether a caller holds it.
func UnitState(unit api.Unit) string {
	words := []string{string(unit.State)}
	if unit.Allocation != nil {
		words = append(words, "allocated")
	}
	if unit.Busy {
		words = append(words, "busy")
	}
	if unit.State == api.UnitReady && !unit.Accepting {
		words = append(words, "not-accepting")
	}
	return strings.Join(words, ",")
}

// PublicPorts lists where clients outside the cluster reach a unit.
func PublicPorts(unit api.Unit) string {
	var ports []string
	for _, port := range unit.Ports {
		if port.Public {
			ports = append(ports, fmt.Sprintf("%s=%s/%s", port.Name, net.JoinHostPort(port.Host, strconv.Itoa(port.Port)), port.Protocol))
		}
	}
	return strings.Join(ports, ",")
}

// Trouble ranks the units that most need a look first.
func Trouble(unit api.Unit) (rank int) {
	if unit.State == api.UnitStopped {
		return -1
	}
	if unit.State != api.UnitReady {
		rank += 2
	}
	if HasExit(unit) || slices.ContainsFunc(unit.Containers, func(c api.Container) bool { return c.OOMKills > 0 }) {
		rank++
	}
	return rank
}

// SortUnits puts first, of a list that is oldest first, the newest runs or the units that most need a look.
func SortUnits(units []api.Unit, kind spec.Kind) {
	if kind.RunsToCompletion() {
		slices.Reverse(units)
	} else {
		slices.SortStableFunc(units, func(x, y api.Unit) int { return Trouble(y) - Trouble(x) })
	}
}

// HasExit reports whether one of a unit's containers has exited.
func HasExit(unit api.Unit) bool { return slices.ContainsFunc(unit.Containers, HasExited) }

// HasExited reports whether a container has ended other than as an init container should.
func HasExited(c api.Container) bool { return c.LastExit != nil && !isFinishedInit(c) }

func isFinishedInit(c api.Container) bool { return c.Role == spec.Init && c.LastExit.Code == 0 }

// UnitDetails says what a unit waits for, what it was given, and how its containers are doing.
func UnitDetails(s Writer, unit api.Unit) {
	if unit.Reason != "" {
		s.Say(Plain, "  %s", unit.Reason)
	}
	showUnitData(s, unit)
	if unit.Run != nil && unit.Run.Override != nil {
		showOverride(s, unit.Run.Override)
	}
	for _, container := range unit.Containers {
		showContainer(s, container)
	}
}

// Restarts counts those of all a unit's containers.
func Restarts(unit api.Unit) (restarts int) {
	for _, container := range unit.Containers {
		restarts += container.Restarts
	}
	return restarts
}

// Ending says how a pod ended.
func Ending(pod api.EndedPod) string {
	if pod.Exit == nil {
		return pod.Reason
	}
	how := pod.Container + " " + ExitNote(pod.Exit)
	if !strings.Contains(how, fmt.Sprint("code ", pod.Exit.Code)) && pod.Exit.Code != api.ExitUnknown {
		how += fmt.Sprintf(", code %d", pod.Exit.Code)
	}
	if strings.HasPrefix(pod.Reason, "stopped") {
		how = pod.Reason + "; " + how
	}
	return how
}

func showUnitData(s Writer, unit api.Unit) {
	if allocation := unit.Allocation; allocation != nil {
		s.Say(Plain, "  allocation %s, generation %d, made %s", allocation.ID, allocation.Generation, Ago(allocation.AllocatedAt))
	}
	if unit.From != "" {
		s.Say(Plain, "  a fork of %s", unit.From)
	}
	if unit.DeleteVolumes {
		s.Say(Plain, "  its volumes are deleted with it")
	}
	if len(unit.Labels) > 0 {
		s.Say(Plain, "  labels: %s", spec.FormatLabels(unit.Labels, ","))
	}
	if len(unit.PublishedLabels) > 0 {
		s.Say(Plain, "  labels that its process has set: %s", strings.Join(unit.PublishedLabels, ","))
	}
	if len(unit.Annotations) > 0 {
		s.Say(Plain, "  annotations: %s", spec.FormatLabels(unit.Annotations, ","))
	}
	for _, name := range slices.Sorted(maps.Keys(unit.Counters)) {
		s.Say(Plain, "  counter %s: %d of %d", name, unit.Counters[name].Count, unit.Counters[name].Capacity)
	}
	for _, name := range slices.Sorted(maps.Keys(unit.Lists)) {
		list := unit.Lists[name]
		s.Say(Plain, "  list %s: %d of %d %q", name, len(list.Values), list.Capacity, list.Values)
	}
	if unit.UserData != nil {
		s.Say(Plain, "  user data: %s", string(unit.UserData))
	}
	if !unit.ExpiresAt.IsZero() {
		s.Say(Plain, "  time to live: until %s, then %s", unit.ExpiresAt.Format(time.RFC3339), string(unit.OnExpiry))
	}
	if limits := ownLimits(unit.Limits); limits != "" {
		s.Say(Plain, "  own limits: %s", limits)
	}
	for _, name := range slices.Sorted(maps.Keys(unit.Env)) {
		s.Say(Plain, "  own variable: %s=%q", name, unit.Env[name])
	}
}

func ownLimits(limits spec.UnitLimits) string {
	var parts []string
	if limits.CPU != 0 {
		parts = append(parts, fmt.Sprintf("%g CPU", limits.CPU))
	}
	if limits.MemoryMiB != 0 {
		parts = append(parts, Mebibytes(limits.MemoryMiB)+" of memory")
	}
	if limits.DiskMiB != 0 {
		parts = append(parts, Mebibytes(limits.DiskMiB)+" of disk")
	}
	if limits.Processes != 0 {
		parts = append(parts, fmt.Sprintf("%d processes", limits.Processes))
	}
	return strings.Join(parts, ", ")
}

func showOverride(s Writer, o *spec.Override) {
	if len(o.Args) > 0 {
		s.Say(Plain, "  arguments of %s: %s", o.Container, strings.Join(Each(o.Args, strconv.Quote), " "))
	}
	for _, name := range slices.Sorted(maps.Keys(o.Env)) {
		s.Say(Plain, "  variable of %s: %s=%q", o.Container, name, o.Env[name])
	}
}

func showContainer(s Writer, c api.Container) {
	facts := []string{string(c.State)}
	if c.State == api.ContainerRunning {
		facts[0] += " for " + Span(time.Since(c.StartedAt))
		if c.Ready {
			facts = append(facts, "ready")
		} else if c.Role != spec.Init {
			facts = append(facts, "not ready")
		}
	}
	facts = append(facts, Count(c.Restarts, "restart"))
	if !c.NextTry.IsZero() {
		facts = append(facts, "next try "+FromNow(c.NextTry))
	}
	s.Say(Plain, "  %s (%s): %s", c.Name, c.Role, Joined(", ", facts...))
	if c.OOMKills > 0 {
		s.Say(Warning, "    %s, the last %s: raise limits.memory_mib, or memory_reserved_mib if it has one", oomKillNote(c.OOMKills),
			Ago(c.LastOOMKill))
	}
	if !HasExited(c) {
		return
	}
	s.Say(Plain, "    last exit %s: %s", Ago(c.LastExit.At), ExitNote(c.LastExit))
	LastLines(s, c.LastExit)
}

// ExitNote prefers the reason, which says in words what the other fields do.
func ExitNote(exit *api.Exit) string {
	if exit.Reason != "" {
		return exit.Reason
	}
	note := Joined(", ", fmt.Sprintf("code %d", exit.Code), exit.Signal)
	if exit.OOM {
		note += ", out of memory"
	}
	return note
}

// RunNote says who started a run and how far it is.
func RunNote(run *api.Run) string {
	if run == nil {
		return ""
	}
	facts := []string{"started by " + run.Trigger, Count(run.Attempts, "attempt")}
	if run.Trigger == "manual" {
		facts[0] = "started by hand"
	}
	if !run.FinishedAt.IsZero() {
		facts = append(facts, "ended "+Ago(run.FinishedAt))
	}
	return Joined(", ", facts...)
}

// LastLines quotes what a container wrote before it exited.
func LastLines(s Writer, exit *api.Exit) {
	for _, line := range exit.Log {
		s.Say(Faint, "    | %s", strings.TrimSuffix(SafeOutput(line+"\n"), "\n"))
	}
}

// EventData gives an event's data as JSON, and nothing where it has none.
func EventData(data unit.EventData) string {
	text, _ := json.Marshal(data, json.Deterministic(true))
	if len(text) <= len("{}") {
		return ""
	}
	return string(text)
}
