package cli

import (
	"context"
	"fmt"
	"maps"
	"net"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/zero/zero/client"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/spec"
)

// mostUnitsShown keeps one workload's status readable.
const mostUnitsShown = 10

func (a *app) status() *cobra.Command {
	var watch bool
	cmd := a.namespaced(&cobra.Command{
		Use:   "status [NAME]",
		Short: "Show how all workloads are doing, or one in detail",
		Example: `  zero status
  zero status web --watch
  zero status web --json | jq .status.state`,
		ValidArgsFunction: a.complete(a.workloadNames),
	}, func(ctx context.Context, args []string) error {
		draw := func(ctx context.Context, a *app) error {
			if len(args) > 0 {
				return a.showWorkload(ctx, args[0])
			}
			return a.showWorkloads(ctx)
		}
		if watch {
			return a.live(ctx, time.Second, draw)
		}
		return draw(ctx, a)
	})
	cmd.Flags().BoolVarP(&watch, "watch", "w", false, "keep it up to date, until Ctrl-C")
	return cmd
}

// overview is what status prints under --json.
type overview struct {
	Problems []api.Problem `json:"problems"`
	api.Workloads
}

func (a *app) showWorkloads(ctx context.Context) error {
	list, err := client.Get(ctx, a.control, api.ListWorkloads, a.at())
	if err != nil {
		return err
	}
	problems, err := a.showProblems(ctx, "")
	if err != nil {
		return err
	}
	listing[api.WorkloadSummary]{
		header: "NAME KIND STATE READY REVISION NOTE",
		empty:  fmt.Sprintf("The namespace %s has no workloads. %s creates one.", a.namespace(), a.hint("apply", "FILE")),
		row: func(w api.WorkloadSummary) []string {
			ready := fmt.Sprintf("%d/%d", w.Status.Updated, w.Status.Wanted)
			if old := w.Status.Ready - w.Status.Updated; old > 0 {
				ready += fmt.Sprintf(", %d old", old)
			}
			if w.Kind.RunsToCompletion() {
				ready = ""
			} else if w.Status.Asleep {
				ready = "asleep"
			}
			return []string{w.Name, string(w.Kind), string(w.Status.State), ready, strconv.Itoa(w.Revision), a.listNote(w)}
		},
	}.print(a, overview{problems, list}, list.Workloads)
	return nil
}

func (a *app) listNote(w api.WorkloadSummary) string {
	if w.Status.Refused == 0 {
		return statusNote(w.Status)
	}
	return joined("; ", statusNote(w.Status), fmt.Sprintf("%s refused: see %s",
		count(int(w.Status.Refused), "attempt"), a.hint("status", w.Name)))
}

func showURLs(s *screen, urls []string) {
	for _, url := range urls {
		s.say(plain, "Served at %s", url)
	}
}

func showRefusals(s *screen, refusals []api.Refusal) {
	if len(refusals) > 0 {
		s.write("\n")
		s.say(yellow, "Refused lately:")
	}
	for _, r := range refusals {
		s.say(plain, "  %s, %s: %s",
			r.To, count(int(r.Count), "attempt"), joined("; ", prefixed("to allow it, add to pod.connects ", r.Connect), r.Advice))
	}
}

// publicPorts lists where clients outside the cluster reach a unit.
func publicPorts(unit api.Unit) string {
	var ports []string
	for _, port := range unit.Ports {
		if port.Public {
			ports = append(ports, fmt.Sprintf("%s=%s/%s", port.Name, net.JoinHostPort(port.Host, strconv.Itoa(port.Port)), port.Protocol))
		}
	}
	return strings.Join(ports, ",")
}

func statusNote(status api.Status) string {
	if status.NextRun.IsZero() {
		return joined("; ", unitCounts(status), oomKillNote(status.OOMKills), withOutput(status.Reason, status.LastOutput))
	}
	return joined("; ", withOutput(status.Reason, status.LastOutput), oomKillNote(status.OOMKills),
		fmt.Sprintf("next run %s, at %s", fromNow(status.NextRun), timestamp(status.NextRun)))
}

// workloadDetail is what status NAME prints under --json.
type workloadDetail struct {
	Problems []api.Problem `json:"problems"`
	api.Workload
	Units []api.Unit `json:"units"`
}

func (a *app) showWorkload(ctx context.Context, name string) error {
	w, err := client.Get(ctx, a.control, api.GetWorkload, a.at(name))
	if err != nil {
		return err
	}
	list, err := client.Get(ctx, a.control, api.ListUnits, a.at(name))
	if err != nil {
		return err
	}
	problems, err := a.showProblems(ctx, name)
	if err != nil {
		return err
	}
	if a.json {
		a.out.document(workloadDetail{problems, w, list.Units})
		return nil
	}
	state := string(w.Status.State)
	if !w.Spec.Kind.RunsToCompletion() {
		state = stateText(w.Status)
	}
	a.out.say(bold, "%s/%s: %s, revision %d, settings version %d", w.Spec.Namespace, w.Spec.Name, kindName(w.Spec.Kind), w.Revision,
		w.SettingsVersion)
	a.out.say(stateStyle(string(w.Status.State)), "%s", joined(": ", state, statusNote(w.Status)))
	if w.Status.Scaling != "" {
		a.out.say(plain, "Autoscale: %s", w.Status.Scaling)
	}
	showURLs(a.out, w.URLs)
	showCertificates(a.out, &w)
	showWebhooks(a.out, w.Webhooks)
	showRefusals(a.out, w.Refused)

	units := list.Units
	if w.Spec.Kind.RunsToCompletion() {
		slices.Reverse(units)
	} else {
		slices.SortStableFunc(units, func(x, y api.Unit) int { return trouble(y) - trouble(x) })
	}
	for _, unit := range units[:min(len(units), mostUnitsShown)] {
		a.out.write("\n")
		showUnit(a.out, unit)
	}
	if more := len(units) - mostUnitsShown; more > 0 {
		a.out.write("\n")
		a.out.say(plain, "And %d more: see %s.", more, a.hint("units", name))
	}
	a.showEnded(name, w.Ended)
	return nil
}

// trouble ranks the units that most need a look first.
func trouble(unit api.Unit) (rank int) {
	if unit.State == api.UnitStopped {
		return -1
	}
	if unit.State != api.UnitReady {
		rank += 2
	}
	if hasExit(unit) || slices.ContainsFunc(unit.Containers, func(c api.Container) bool { return c.OOMKills > 0 }) {
		rank++
	}
	return rank
}

// hasExit reports whether a container has ended other than as an init container should.
func hasExit(unit api.Unit) bool {
	return slices.ContainsFunc(unit.Containers, func(c api.Container) bool { return c.LastExit != nil && !isFinishedInit(c) })
}

func isFinishedInit(c api.Container) bool { return c.Role == spec.Init && c.LastExit.Code == 0 }

func showUnit(s *screen, unit api.Unit) {
	s.write(fmt.Sprintf("Unit %s: %s", safeLine(unit.Key), s.paint(stateStyle(string(unit.State)), safeLine(unitStateText(unit)))))
	s.say(plain, ", %s", joined(", ", fmt.Sprintf("revision %d", unit.Revision), prefixed("on ", unit.Node),
		prefixed("at ", address(unit.Address)), prefixed("public ", publicPorts(unit)), runNote(unit.Run)))
	if unit.Reason != "" {
		s.say(plain, "  %s", unit.Reason)
	}
	showUnitData(s, unit)
	if unit.Run != nil && unit.Run.Override != nil {
		showOverride(s, unit.Run.Override)
	}
	for _, container := range unit.Containers {
		showContainer(s, container)
	}
}

func showOverride(s *screen, o *spec.Override) {
	if len(o.Args) > 0 {
		s.say(plain, "  arguments of %s: %s", o.Container, strings.Join(each(o.Args, strconv.Quote), " "))
	}
	for _, name := range slices.Sorted(maps.Keys(o.Env)) {
		s.say(plain, "  variable of %s: %s=%q", o.Container, name, o.Env[name])
	}
}

func showContainer(s *screen, c api.Container) {
	facts := []string{string(c.State)}
	if c.State == api.ContainerRunning {
		facts[0] += " for " + span(time.Since(c.StartedAt))
		if c.Ready {
			facts = append(facts, "ready")
		} else if c.Role != spec.Init {
			facts = append(facts, "not ready")
		}
	}
	facts = append(facts, count(c.Restarts, "restart"))
	if !c.NextTry.IsZero() {
		facts = append(facts, "next try "+fromNow(c.NextTry))
	}
	s.say(plain, "  %s (%s): %s", c.Name, c.Role, joined(", ", facts...))
	if c.OOMKills > 0 {
		s.say(yellow, "    %s, the last %s: raise limits.memory_mib, or memory_reserved_mib if it has one", oomKillNote(c.OOMKills),
			ago(c.LastOOMKill))
	}
	if c.LastExit == nil || isFinishedInit(c) {
		return
	}
	s.say(plain, "    last exit %s: %s", ago(c.LastExit.At), exitNote(c.LastExit))
	showLastLines(s, c.LastExit)
}

// withOutput adds the last line of the container that a reason blames.
func withOutput(reason, lastOutput string) string {
	if lastOutput == "" {
		return reason
	}
	return fmt.Sprintf("%s; last output: %q", reason, lastOutput)
}

func oomKillNote(kills int) string {
	if kills == 0 {
		return ""
	}
	return count(kills, "out-of-memory kill")
}

// exitNote prefers the reason, which says in words what the other fields do.
func exitNote(exit *api.Exit) string {
	if exit.Reason != "" {
		return exit.Reason
	}
	note := joined(", ", fmt.Sprintf("code %d", exit.Code), exit.Signal)
	if exit.OOM {
		note += ", out of memory"
	}
	return note
}

func runNote(run *api.Run) string {
	if run == nil {
		return ""
	}
	facts := []string{"started by " + run.Trigger, count(run.Attempts, "attempt")}
	if run.Trigger == "manual" {
		facts[0] = "started by hand"
	}
	if !run.FinishedAt.IsZero() {
		facts = append(facts, "ended "+ago(run.FinishedAt))
	}
	return joined(", ", facts...)
}

func (a *app) units() *cobra.Command {
	return a.namespaced(&cobra.Command{
		Use:   "units NAME",
		Short: "List a workload's units",
		Example: `  zero units web
  zero units web --json | jq -r '.units[].address'`,
		ValidArgsFunction: a.complete(a.workloadNames),
	}, func(ctx context.Context, args []string) error {
		return showList(ctx, a, api.ListUnits, a.at(args[0]), listing[api.Unit]{
			header: "KEY STATE REVISION NODE ADDRESS PUBLIC RESTARTS EXIT AGE REASON",
			empty:  args[0] + " has no units.",
			row:    unitRow,
		}, func(l api.Units) []api.Unit { return l.Units })
	})
}

func unitRow(unit api.Unit) []string {
	restarts, exit := 0, ""
	for _, container := range unit.Containers {
		restarts += container.Restarts
	}
	if unit.Run != nil && unit.Run.ExitCode != nil {
		exit = strconv.Itoa(*unit.Run.ExitCode)
	}
	return []string{
		unit.Key, unitStateText(unit), strconv.Itoa(unit.Revision), unit.Node, address(unit.Address), publicPorts(unit),
		strconv.Itoa(restarts), exit, span(time.Since(unit.CreatedAt)), withOutput(unit.Reason, unit.LastOutput),
	}
}

// unitCounts says how many of a workload's units are held or at rest.
func unitCounts(status api.Status) string {
	var counts []string
	for _, c := range []struct {
		number int
		word   string
	}{{status.Allocated, "allocated"}, {status.Busy, "busy"}, {status.Protected, "draining until done"}, {status.Stopped, "stopped"}} {
		if c.number > 0 {
			counts = append(counts, fmt.Sprintf("%d %s", c.number, c.word))
		}
	}
	return joined(", ", counts...)
}

func showWebhooks(s *screen, hooks []api.WebhookStatus) {
	for _, hook := range hooks {
		look, state := plain, fmt.Sprintf("delivered up to event %d, %d behind", hook.Delivered, hook.Behind)
		if hook.Suspended {
			look, state = red, "suspended"
		} else if hook.Reason != "" {
			look = yellow
		}
		s.say(look, "%s", joined(": ", "Webhook "+hook.URL, state, hook.Reason))
	}
}
