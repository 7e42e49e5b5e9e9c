package conformance

import (
	"cmp"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/zero/zero/client"
	"github.com/zero/zero/conformance/probe"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/spec"
	"github.com/zero/zero/schemas/unit"
)

// major is the contract that the checks know.
const major = 1

func variables(t *checkRun) {
	p := t.deploy(t.service(t.name, 1))[0]
	view, identity := p.look(), p.files().Unit
	node := get(t, api.GetNode, client.At(p.Node))
	for name, values := range map[string][]string{
		"ZAROZ_CONTRACT_VERSION":    {strconv.Itoa(major)},
		"ZAROZ_DIR":                 {unit.Dir},
		"ZAROZ_UNIT_ID":             {p.ID, identity.ID},
		"ZAROZ_UNIT_KEY":            {p.Key, identity.Key},
		"ZAROZ_WORKLOAD":            {t.name, identity.Workload},
		"ZAROZ_PRIVATE_NAME":        {p.privateName(), identity.PrivateName},
		"ZAROZ_PROJECT_ID":          {t.namespaceID, identity.ProjectID},
		"ZAROZ_REGION":              {cmp.Or(node.Labels["region"], "local"), identity.Region},
		"ZAROZ_SERVICE_INSTANCE_ID": {identity.ServiceInstanceID},
		"MEMORY_LIMIT_MIB":          {strconv.Itoa(memoryMiB)},
	} {
		for _, want := range values {
			t.require(view.Variables[name] == want && want != "", "%s is %q, where the API or unit.json has %q",
				name, view.Variables[name], want)
		}
	}
	t.require(view.Variables["ZAROZ_API_URL"] == "" && !view.HasToken, "a pod without a principal has ZAROZ_API_URL or a token")
	t.require(identity.Namespace == t.fixture.name, "unit.json names the namespace %q", identity.Namespace)
	t.count("variables", len(view.Variables))

	plain := t.service("plain", 1)
	plain.Pod.Policy = nil
	view = t.deploy(plain)[0].look()
	t.require(!view.HasDir && len(view.Variables) == 0, "a pod without a policy has /zaroz, or the variables %v",
		slices.Sorted(maps.Keys(view.Variables)))
}

func files(t *checkRun) {
	t.apply(t.service(t.name, 0))
	p := t.start("one", api.UnitStart{Labels: api.LabelChanges{"step": new("first")}, UserData: jsontext.Value(`"first"`)})
	first := p.files()
	t.require(first.Contract.Version == major && first.Contract.AgentVersion != "", "contract.json has %+v", first.Contract)
	t.require(first.Unit.Labels["step"] == "first" && string(first.UserData) == `"first"`,
		"a new pod has the labels %v and the user data %s", first.Unit.Labels, first.UserData)
	t.require(first.Allocation == nil && !first.State.Draining, "a new pod's files show an allocation or a drain")

	change := func(change api.UnitChange) { call(t, api.UpdateUnit, t.at(t.name, p.Key), change) }
	began := time.Now()
	change(api.UnitChange{Labels: api.LabelChanges{"step": new("second")}, UserData: jsontext.Value(`"second"`)})
	p.awaitFiles("the new label and user data", func(f unit.Files) bool {
		return f.Unit.Labels["step"] == "second" && string(f.UserData) == `"second"`
	})
	t.timed("a change to the pod's files", time.Since(began), 0)

	var seen probe.Readings
	t.together(2, func(i int) {
		if i == 0 {
			seen = ask(p, probe.Reread, `"last"`)
			return
		}
		for round := range 20 {
			change(api.UnitChange{UserData: jsontext.Value(strconv.Quote(strings.Repeat(strconv.Itoa(round), 30_000)))})
		}
		change(api.UnitChange{UserData: jsontext.Value(`"last"`)})
	})
	t.count("reads during 21 rewrites", seen.Reads)
	t.require(seen.Torn == 0, "%d reads of user-data.json found it missing or half written", seen.Torn)
}

func signals(t *checkRun) {
	t.apply(t.pool(1))
	last := ""
	for _, way := range []string{"file", "socket"} {
		p := t.attach(t.name, t.awaitUnits(t.name, "to have a new unit", func(units []api.Unit) bool {
			return len(units) == 1 && units[0].ID != last && running(units[0])
		})[0])
		send := func(signal unit.Signal, argument string) (err error) {
			if way == "file" {
				_, err = try(p, probe.Write, probe.File{Signal: signal, Text: argument})
			} else {
				_, err = try(p, probe.Send, signalRequest(signal, argument))
			}
			return err
		}
		var slowest time.Duration
		step := func(signal unit.Signal, argument string, shows func(api.Unit) bool) {
			began := time.Now()
			t.must(send(signal, argument), fmt.Sprintf("sending %s by %s", signal, way))
			p.await(fmt.Sprintf("to show the signal %s, sent by %s", signal, way), shows)
			slowest = max(slowest, time.Since(began))
		}
		step(unit.Ready, "", in(api.UnitReady))
		step(unit.Accepting, `{"accepting": false}`, func(u api.Unit) bool { return !u.Accepting })
		t.requireNoneFree("it was not accepting")
		step(unit.Accepting, "", func(u api.Unit) bool { return u.Accepting })
		step(unit.Busy, "", func(u api.Unit) bool { return u.Busy })
		t.requireNoneFree("it was busy")
		step(unit.Idle, "", func(u api.Unit) bool { return !u.Busy })
		allocated := t.allocate(api.NewAllocation{})
		step(unit.Release, fmt.Sprintf(`{"generation": %d}`, allocated.Generation), func(u api.Unit) bool {
			return u.Allocation == nil && u.Pod == p.Pod
		})
		t.timed("a signal by "+way+" to the API, slowest", slowest, 0)

		_ = send(unit.Shutdown, "") // the probe may be stopped before it answers
		last = p.ID
		t.awaitUnits(t.name, "to lose the unit that sent shutdown by "+way, func(units []api.Unit) bool {
			return !slices.ContainsFunc(units, func(u api.Unit) bool { return u.ID == last })
		})
	}
}

func schemas(t *checkRun) {
	for _, name := range append([]string{"signal-response", "accepting-request", "reserve-request", "labels-request", "counters-request",
		"error", "event", probe.Counters}, probe.Files...) {
		served, err := client.Send[struct {
			Draft string `json:"$schema"`
		}](t.ctx, t.control, api.GetContractSchema.Endpoint, client.At(fmt.Sprint("v", major), name+".schema.json"), nil)
		t.must(err, "getting "+name+".schema.json")
		t.require(strings.Contains(served.Draft, "2020-12"), "%s.schema.json is of the draft %q", name, served.Draft)
	}
	documents := 0
	validate := func(schema, document string) {
		documents++
		t.must(unit.Validate(major, schema, []byte(document)), fmt.Sprintf("holding %s to %s.schema.json", document, schema))
	}
	p := t.deploy(t.pool(1))[0]
	holdFiles := func() {
		view := p.look()
		for _, name := range probe.Files {
			validate(name, view.Files[name])
		}
	}
	validateAnswer := func(request probe.Request, status int, schema string) {
		answer := ask(p, probe.Send, request)
		t.require(answer.Status == status, "%s %s was answered with %d, not %d", request.Method, request.Path, answer.Status, status)
		validate(schema, answer.Body)
	}
	holdFiles()
	validateAnswer(signalRequest(unit.Accepting, `{"accepting": true, "unknown": 1}`), http.StatusOK, "signal-response")
	validateAnswer(signalRequest(unit.Accepting, `{"accepting": "no"}`), http.StatusBadRequest, "error")
	validateAnswer(signalRequest("unknown", ""), http.StatusNotFound, "error")
	ready(p)
	t.allocate(api.NewAllocation{Labels: map[string]string{"match": "1"}, UserData: jsontext.Value(`{"any": [1, null]}`)})
	validateAnswer(signalRequest(unit.Release, `{"generation": 99}`), http.StatusConflict, "error")
	p.signal(unit.Busy, "")
	call(t, api.StopUnit, t.at(t.name, p.Key), api.UnitStop{})
	p.awaitFiles("the drain", func(f unit.Files) bool { return f.State.Draining })
	holdFiles()
	validateAnswer(probe.Request{Method: http.MethodGet, Path: "/state"}, http.StatusOK, "signal-response")
	call(t, api.StopUnit, t.at(t.name, p.Key), api.UnitStop{DrainTimeoutSeconds: new(0), WaitSeconds: 120})

	page, err := client.Send[struct {
		Events []jsontext.Value `json:"events"`
	}](t.ctx, t.control, api.ListEvents.Endpoint, t.at(t.name), nil)
	t.require(len(page.Events) > 0, "the workload has no events: %v", err)
	for _, event := range page.Events {
		validate("event", string(event))
	}
	t.count("documents held to their schemas", documents)
}

func isolation(t *checkRun) {
	meddler := t.service("meddler", 1)
	meddler.Pod.Containers[0].User, meddler.Pod.Principal = "0", &spec.Principal{Workloads: []string{t.name}}
	calm, wild := t.deploy(t.pool(1))[0], t.deploy(meddler)[0]
	ready(calm)
	hostRoot := func(p *pod) (host int) {
		var inside int
		_, err := fmt.Sscan(p.look().UserMap, &inside, &host)
		t.require(err == nil && inside == 0 && host != 0, "the root of a pod is its node's root")
		return host
	}
	t.require(hostRoot(calm) != hostRoot(wild) || calm.Node != wild.Node, "two pods share their users")

	managed := ask(wild, probe.Tamper, probe.None{})
	t.require(len(managed) == 0, "a pod's root could %s", strings.Join(managed, ", and "))
	var shown unit.SignalResponse // the answer comes after all that was written before
	t.must(json.Unmarshal([]byte(ask(wild, probe.Send, signalRequest(unit.Idle, "")).Body), &shown),
		"signalling after a link, a FIFO and a directory")
	t.require(shown.Accepting && !shown.Ready && !shown.State.Draining, "a link, a FIFO or a directory counted as a signal")
	got := wild.reach("tcp", calm.Address.String(), "")
	t.require(got.Error != "", "a pod reached a workload that its connects do not list")

	inNamespace := "/v1/namespaces/" + t.fixture.name
	for _, c := range []struct {
		method, path, body string
		status             int
	}{
		{http.MethodPost, inNamespace + "/workloads/" + t.name + "/allocations", "{}", http.StatusCreated},
		{http.MethodGet, inNamespace + "/workloads/" + t.name, "", http.StatusForbidden},
		{http.MethodGet, inNamespace + "/workloads/meddler/units", "", http.StatusForbidden},
		{http.MethodGet, inNamespace + "/secrets", "", http.StatusForbidden},
	} {
		answer := ask(wild, probe.Send, probe.Request{API: true, Method: c.method, Path: c.path, Body: c.body})
		t.require(answer.Status == c.status, "a principal's %s %s was answered with %d, not %d", c.method, c.path, answer.Status, c.status)
	}
	t.require(calm.files().Allocation != nil && wild.files().Allocation == nil, "an allocation does not show in its own pod's files alone")
}
