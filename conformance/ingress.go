package conformance

import (
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/zero/zero/client"
	"github.com/zero/zero/conformance/probe"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/link"
	"github.com/zero/zero/schemas/spec"
	"github.com/zero/zero/schemas/strict"
	"github.com/zero/zero/schemas/unit"
)

// throughIngress has a check's callers reach its main workload by host name, through their own nodes' proxies.
func throughIngress(run func(*checkRun)) func(*checkRun) {
	return func(t *checkRun) {
		if t.NoIngress {
			t.skip("--no-ingress was given")
		}
		t.ingress = true
		run(t)
	}
}

// hostName gives the host name that stands for the main workload's name, or for a unit's private name. No DNS has it.
func (t *checkRun) hostName(name string) string { return name + "." + t.fixture.name + ".test" }

// webListens have no TLS, so that no authority is asked for a certificate.
func (t *checkRun) webListens() []spec.Listen {
	listen := func(name string, port spec.ListenPort, host string, perUnit bool) spec.Listen {
		return spec.Listen{Name: name, Port: port, Public: &spec.Public{
			HTTP: &spec.PublicHTTP{Hosts: []string{t.hostName(host)}, TLS: spec.TLS{Mode: spec.TLSNone}, PerUnit: perUnit},
		}}
	}
	return []spec.Listen{listen("web", probe.WebPort, t.name, false), listen("unit-web", probe.UnitWebPort, "*."+t.name, true)}
}

// skipIfWebPortsAreTaken takes a plan's error. A plan refuses host names while a workload has port 80 or 443 as a public port.
func (t *checkRun) skipIfWebPortsAreTaken(err error) {
	if !api.Is(err, api.Invalid) {
		return
	}
	faults := api.AsError(err).Details
	isTaken := func(f strict.Fault) bool { return f.Rule == "unique" && strings.HasSuffix(f.Field, ".public.http") }
	if slices.ContainsFunc(faults, isTaken) {
		t.skip("a workload has port 80 or 443 as a public port, so the cluster serves no host names")
	}
}

// served waits for the callers' proxies to have the main workload's route. It leaves out the nodes that say why they serve none.
func (t *checkRun) served(callers []*pod) (served []*pod) {
	var why string
	for _, caller := range callers {
		t.until(func() string {
			got := caller.reach("tcp", t.name, "")
			if got.Status == http.StatusOK || got.Status == http.StatusServiceUnavailable {
				served = append(served, caller)
				return ""
			}
			for _, warning := range get(t, api.GetNode, client.At(caller.Node)).Host.Warnings {
				if strings.HasPrefix(warning, link.HostsNotServed) && got.Status == 0 {
					why = fmt.Sprintf("on the node %s, %s", caller.Node, warning)
					return ""
				}
			}
			return fmt.Sprintf("a request on %s for %s gets %v", caller.Node, t.hostName(t.name), got)
		})
	}
	if len(served) == 0 {
		t.skip(why)
	}
	t.count("nodes whose proxy is called", len(nodesOf(served)))
	return served
}

// outOfIngress has one unit only. Of two, a proxy would pick the nearer, and the other's leaving would show nothing.
func outOfIngress(t *checkRun) {
	leaving := t.deploy(t.service(t.name, 1))[0]
	callers := t.callers()
	ready(leaving)
	measure := func(cause string, act func()) {
		t.together(len(callers), func(i int) { callers[i].awaitAnswer(t.name, leaving) })
		t.timeLeaving(cause, callers, act, func(i int) (probe.Outcome, bool) {
			got := callers[i].reach("tcp", t.name, "")
			return got, got.Status == http.StatusServiceUnavailable
		})
		callers[0].awaitAnswer(leaving.privateName(), leaving)
	}
	measure("accepting false, on a kept connection", func() { leaving.signal(unit.Accepting, "false") })
	leaving.signal(unit.Accepting, "true")
	leaving.signal(unit.Busy, "")
	measure("a stop of a busy unit", func() { call(t, api.StopUnit, t.at(t.name, leaving.Key), api.UnitStop{}) })
}

// allocationsByHostName holds that each of several callers at once finds its own unit at that unit's host name.
func allocationsByHostName(t *checkRun) {
	const size = 3
	pods := t.deploy(t.pool(size))
	caller := t.callers()[0]
	ready(pods...)
	for _, p := range pods {
		caller.awaitAnswer(p.privateName(), p)
	}
	keys := make([]string, size)
	t.together(size, func(i int) {
		keys[i] = t.allocate(api.NewAllocation{}).Unit.Key
		for range sample {
			got := caller.reach("tcp", keys[i]+"."+t.name, "")
			t.require(got.Key == keys[i], "the host name of the allocated unit %s got %v", keys[i], got)
		}
	})
	slices.Sort(keys)
	t.require(len(slices.Compact(keys)) == size, "a unit was given to two callers")
	t.count("requests that reached their caller's unit", size*sample)
}
