package sharing_test

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/zero/zero/control/commands"
	"github.com/zero/zero/control/liveness"
	"github.com/zero/zero/control/state"
	"github.com/zero/zero/control/volumeops"
	"github.com/zero/zero/internal/must"
	"github.com/zero/zero/schemas/link"
	"github.com/zero/zero/schemas/spec"
)

func TestAMountNeedsASharedVolumeThatStays(t *testing.T) {
	c := newCluster(t)
	c.refuses(service("proxy", 1, "web.files"), "mounts[0].workload", `no workload "web"`)
	web := service("web", 1, "files")
	web.Stateful, web.Pod.Volumes["own"] = true, spec.Volume{SizeMiB: 16}
	c.apply(web)
	c.refuses(service("proxy", 1, "web.file"), "mounts[0].volume", `"files"`)
	c.refuses(service("proxy", 1, "web.own"), "its own volume")
	c.apply(service("proxy", 0, "web.files"))

	web = service("web", 1)
	web.Stateful = true
	c.refuses(web, "pod.volumes", "web.files is mounted by proxy")
	c.says(fmt.Sprint(c.operate("web.files", volumeops.Request.Delete)), "mounted by proxy")
	c.apply(service("proxy", 0))
	c.says(fmt.Sprint(c.operate("web.files", volumeops.Request.Delete)), "the unit 0 of web has")
	web.Pod.Volumes["files"] = spec.Volume{SizeMiB: 100}
	c.refuses(web, "files.shared", "leave the data in web.files", "import it as web.0.files")
	web.Pod.Volumes = map[string]spec.Volume{"own": {SizeMiB: 16, Shared: true}}
	c.refuses(web, "own.shared", "leave the data in web.0.own")
	web.Pod.Volumes = nil
	c.apply(web)
	must.Do(t, c.operate("web.files", volumeops.Request.Delete))
	c.has("a[web.0.own=16 web:2]")
}

func TestRelatedVolumesAreMadeOnANodeThatSuitsAllTheirUsers(t *testing.T) {
	c := newCluster(t)
	c.apply(service("web", 0, "files"))
	c.apply(on("c", service("api", 0, "files")))
	c.apply(service("proxy", 0, "web.files", "api.files"))
	c.apply(job("task", "web.files"))
	c.has("c[task:1 web.files=100]")
	c.apply(service("api", 3, "files"))
	c.apply(service("proxy", 1, "web.files", "api.files"))
	c.has("c[api.files=100 api:1 api:1 api:1 proxy:1 task:1 web.files=100]")

	c.apply(on("a", service("far", 1, "files")))
	c.refuses(service("both", 1, "web.files", "far.files"), "far.files is on the node a, and web.files on c")
	c.says(c.apply(on("a", service("picky", 1, "web.files"))).Fit.Reason, "the node of its shared volumes", "the node c lacks the labels")
	c.says(c.reason("picky"), "the node c lacks the labels")
	c.says(must.Get(c.Plan(service("api", 20, "files"))).Fit.Reason, "the node c, which has its shared volumes")
	c.says(must.Get(c.Plan(service("wide", 20, "files"))).Fit.Reason, "on one node")
	c.says(must.Get(c.Plan(sized(2000, service("large", 1, "files")))).Fit.Reason, "2000 MiB more disk")

	c.apply(on("a", service("left", 0, "files")))
	c.says(c.apply(on("b", service("right", 1, "left.files"))).Fit.Reason, "left and right share volumes")
	c.says(c.reason("right"), "left and right share volumes")
}

func TestSharedVolumesStandBesideAUnitsOwn(t *testing.T) {
	c := newCluster(t)
	db := func(name string, volumes ...string) spec.Spec {
		s := service(name, 2, volumes...)
		s.Stateful, s.Pod.Volumes["own"] = true, spec.Volume{SizeMiB: 16}
		return s
	}
	c.apply(db("db", "files"))
	c.has("a[db.0.own=16 db.1.own=16 db.files=100 db:1 db:1]")
	c.apply(db("spread"))
	c.refuses(db("spread", "files"), "spread.0.own is on the node b, and spread.1.own on c")
}

func TestAUserIsSentItsOwnersSeed(t *testing.T) {
	c := newCluster(t)
	web := service("web", 0, "files")
	web.Pod.Containers[0].User = "33"
	c.apply(web)
	c.apply(service("proxy", 1, "web.files"))
	c.has("a[proxy:1 web.files=100]")
	for _, pod := range c.nodes["a"].pods {
		if seed := pod.Volumes["web.files"].Seed; seed == nil || seed.User != "33" || seed.Mounts[0].Path != "/files" {
			t.Errorf("the seed is %+v", seed)
		}
	}
}

func TestARestoreStopsEveryUserAndAStalledRolloutKeepsItsRevision(t *testing.T) {
	c := newCluster(t)
	c.apply(service("web", 2, "files"))
	c.apply(service("proxy", 1, "web.files"))
	c.apply(broken(service("proxy", 1, "web.files")))
	c.apply(job("task", "web.files"))
	c.has("a[proxy:1 proxy:2 task:1 web.files=100 web:1 web:1]")
	before := slices.Collect(maps.Keys(c.nodes["a"].pods))
	c.restore("web.files")
	c.has("a[proxy:1 proxy:2 web.files=100 web:1 web:1]")
	c.says(c.reason("task"), "stopped for the restore of the volume web.files")
	for _, pod := range before {
		if _, runs := c.nodes["a"].pods[pod]; runs {
			t.Errorf("the pod %s ran through the restore", pod)
		}
	}
}

func TestGrowthWaitsForRoomAndForRuns(t *testing.T) {
	c := newCluster(t)
	c.apply(service("web", 2, "files"))
	c.apply(service("proxy", 1, "web.files"))
	c.apply(job("task", "web.files"))
	before := slices.Sorted(maps.Keys(c.nodes["a"].pods))

	c.says(c.apply(sized(5000, service("web", 2, "files"))).Fit.Reason, "4900 MiB more disk")
	c.says(c.reason("web"), "4900 MiB more disk")
	c.says(strings.Join(c.apply(sized(200, service("web", 2, "files"))).Warnings, "\n"), "all pods of web, proxy and task stop")
	c.says(c.reason("web"), "waiting for the run run-1 of task")
	c.says(fmt.Sprint(slices.Sorted(maps.Keys(c.nodes["a"].pods))), fmt.Sprint(before))

	run := c.View().UnitsOf(c.workload("task"))[0].Pod.ID
	delete(c.nodes["a"].pods, run)
	must.Do(t, c.Report("a", link.Report{Pods: []link.PodStatus{{Pod: run, Phase: link.Succeeded, ExitCode: new(0)}}}))
	c.settle()
	c.has("a[proxy:1 web.files=200 web:3 web:3]")
	c.refuses(sized(150, service("web", 2, "files")), "at least 200")

	c.apply(broken(sized(300, service("web", 2, "files"))))
	c.has("a[proxy:1 web.files=300 web:3 web:3 web:4]")
}

func TestGrowthDrainsBusyUnitsFirstAndWaitsForNoRunThatIsStuck(t *testing.T) {
	c := newCluster(t)
	c.apply(service("web", 1, "files"))
	c.nodes["a"].busy, c.nodes["a"].stuck = map[string]bool{"worker": true}, map[string]bool{"task": true}
	c.apply(service("worker", 1, "web.files"))
	c.apply(job("task", "web.files"))
	c.apply(sized(200, service("web", 1, "files")))
	c.has("a[task:1 web.files=100 web:1 worker:1]")
	c.says(c.reason("web"), "of worker to drain")
	c.nodes["a"].busy = nil
	c.settle()
	c.has("a[web.files=200 web:2 worker:1]")
	c.says(c.reason("task"), "stopped for the grow of the volume web.files")
}

func TestASmallerSizeSupersedesTheRunThatDidNotFit(t *testing.T) {
	c := newCluster(t)
	c.apply(sized(5000, job("task", "files")))
	c.apply(job("task", "files"))
	c.has("a[task.files=100 task:2]")
	c.says(c.View().FindUnit(c.workload("task"), "run-1").Run.Failure, "revision 2 has superseded it")
}

func TestTheFirstVolumeGoesWhereTheWholeGroupFits(t *testing.T) {
	c := newCluster(t)
	c.nodes["b"].roomMiB = 2000
	c.apply(service("web", 0, "files"))
	c.apply(sized(1500, service("archive", 0, "files", "web.files")))
	c.apply(service("web", 1, "files"))
	c.has("b[web.files=100 web:1]")
}

func TestASetIsCheckedWithoutControl(t *testing.T) {
	specs := []spec.Spec{service("web", 1, "files"), service("proxy", 1, "web.files", "web.other", "elsewhere.files")}
	faults := slices.Concat(spec.CheckSet(specs, strconv.Itoa)...)
	if len(faults) != 1 || faults[0].Field != "pod.containers[0].mounts[1].volume" {
		t.Errorf("the faults are %+v", faults)
	}
}

func TestADrainStopsThePodsUntilTheirVolumesHaveMoved(t *testing.T) {
	c := newCluster(t)
	c.apply(service("web", 2, "files"))
	c.apply(service("proxy", 1, "web.files", "cache"))
	c.says(fmt.Sprint(c.importOn("b", "web.files")), "is running on the node a", "zero node drain a")
	c.Must(func(tx *state.Tx) { commands.SetDraining(tx, state.Nodes.Get(tx, "a"), true) })
	c.settle()
	c.has("a[proxy.cache=100 web.files=100]")
	c.says(c.reason("web"), "web.files is on the drained node a")
	must.Do(t, c.importOn("b", "web.files"))
	c.has("a[proxy.cache=100] b[web.files=100 web:1 web:1]")
	c.says(c.reason("proxy"), "proxy.cache is on the node a, and web.files on b")
	c.apply(service("proxy", 2, "web.files", "cache"))
	must.Do(t, c.importOn("b", "proxy.cache"))
	c.has("b[proxy.cache=100 proxy:1 proxy:1 web.files=100 web:1 web:1]")
}

func TestPodsWaitForTheSilentNodeThatHasTheirVolume(t *testing.T) {
	c := newCluster(t)
	web := service("web", 2, "files")
	web.Settings.Rollout = &spec.Rollout{MaxUnavailable: new(2)}
	c.apply(web)
	c.apply(service("proxy", 1, "web.files"))
	before := slices.Sorted(maps.Keys(c.nodes["a"].pods))
	fallSilent := func() {
		must.Do(t, c.EndSession("a", false))
		c.Advance(liveness.DefaultTimeouts.Abandoned + time.Minute)
		c.settle()
	}
	fallSilent()
	c.says(c.reason("proxy"), "zero node forget a", "without the volumes")
	c.connect("a")
	c.says(fmt.Sprint(slices.Sorted(maps.Keys(c.nodes["a"].pods))), fmt.Sprint(before))

	fallSilent()
	c.Must(func(tx *state.Tx) { must.Do(t, commands.ForgetNode(tx, state.Nodes.Get(tx, "a"))) })
	c.settle()
	c.has("a[web.files=100]")
	c.says(c.reason("proxy"), "web.files is lost", "zero volume delete web.files")
	must.Do(t, c.operate("web.files", volumeops.Request.Delete))
	c.has("b[proxy:1 web.files=100 web:1 web:1]")
}

func TestNobodyMountsDataThatItsOwnerHasNotAdopted(t *testing.T) {
	c := newCluster(t)
	c.apply(service("web", 0, "files"))
	must.Do(t, c.importOn("b", "web.files"))
	c.apply(service("proxy", 1, "web.files"))
	c.says(c.reason("proxy"), "settings.adopt_volumes in web")
	c.apply(adopting(service("web", 0, "files")))
	c.has("b[proxy:1 web.files=100]")

	c.Must(func(tx *state.Tx) {
		commands.DeleteWorkload(tx, c.workload("proxy"), nil)
		commands.DeleteWorkload(tx, c.workload("web"), nil)
	})
	c.settle()
	c.Restart()
	c.connect("b")
	c.refuses(service("web", 1, "files"), "adopt_volumes", "the volume web.files")
	c.apply(adopting(service("web", 1, "files")))
	c.has("b[web.files=100 web:2]")
}

func TestTheFirstProtocolTakesNoSharedOrReadOnlyVolume(t *testing.T) {
	readOnly := service("db", 1, "files")
	readOnly.Pod.Volumes["files"], readOnly.Pod.Containers[0].Mounts[0].ReadOnly = spec.Volume{SizeMiB: 16}, true
	for _, s := range []spec.Spec{service("web", 1, "files"), service("proxy", 1, "web.files"), readOnly} {
		if link.UnsupportedField(s.Pod, 1) == "" || link.UnsupportedField(s.Pod, link.Protocol) != "" {
			t.Errorf("%s goes to the wrong agents", s.Name)
		}
	}
}

func TestAMountDoesNotMoveToAnotherOwnersEmptyVolume(t *testing.T) {
	c := newCluster(t)
	c.apply(service("web", 1, "files"))
	c.apply(service("admin", 0, "files"))
	moved := service("web", 1, "admin.files")
	moved.Pod.Containers[0].Mounts[0].Path = c.workload("web").Current().Pod.Containers[0].Mounts[0].Path
	c.refuses(moved, "mounts[0]", "leave the data in web.files", "import it as admin.files")
	c.apply(service("admin", 1, "files"))
	c.apply(moved)
}
