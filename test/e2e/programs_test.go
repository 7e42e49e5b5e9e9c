package e2e

import (
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/test/lab"
)

const nginx = `{"name": "web", "pod": {"listens": [{"name": "http", "port": 80}],
	"containers": [{"name": "web", "image": "nginx:lab", "readiness": {"http": {"port": "http"}}}]}, "settings": {"replicas": 2}}`

func TestNginxRunsWithHostIDsOfItsOwnAndLeavesNothing(t *testing.T) {
	z := start(t)
	z.Push(lab.Nginx(t))
	// The first pod brings what lasts as long as the node or the image: layers, and the parent cgroup.
	serve(z, "web", nginx)
	z.Delete("web")
	before := z.Resources()

	units := serve(z, "web", nginx)
	for _, unit := range units {
		equal(t, "page", z.Get(unit, 80, "/"), lab.NginxPage)
		z.WaitLog("web", unit.Key, "", `"GET / HTTP/1.1" 200`)
		equal(t, "hostname", output(t, z, "web", unit, "hostname; cat /etc/hostname"), fmt.Sprintf("web-%s\nweb-%[1]s", unit.Key))
		contains(t, output(t, z, "web", unit, "cat /etc/hosts /etc/resolv.conf"), unit.Address.String()+"\tweb-"+unit.Key, "nameserver ")
	}

	var masters, workers []lab.Process
	z.Eventually(func() error {
		masters, workers = nil, nil
		for _, process := range z.PodProcesses() {
			if strings.HasPrefix(process.Args[0], "nginx: master") {
				masters = append(masters, process)
			} else if strings.HasPrefix(process.Args[0], "nginx: worker") {
				workers = append(workers, process)
			}
		}
		if len(masters) != 2 || len(workers) != 4 {
			return fmt.Errorf("%d masters and %d workers", len(masters), len(workers))
		}
		return nil
	})
	if apart := masters[0].UID - masters[1].UID; max(apart, -apart) < 65536 {
		t.Errorf("the pods' ranges of host IDs overlap: %+v", masters)
	}
	for _, worker := range workers {
		master := masters[slices.IndexFunc(masters, func(p lab.Process) bool { return p.PID == worker.Parent })]
		equal(t, "a worker's host user", worker.UID, master.UID+lab.WWWDataID)
		if min(master.UID, master.GID) < 65536 {
			t.Errorf("a pod's root is one of the host's users: %+v", master)
		}
	}
	for _, process := range lab.Processes(z.Host) {
		if strings.HasPrefix(process.Args[0], "nginx") && !process.InPod {
			t.Errorf("nginx runs in the host's user namespace: %+v", process)
		}
	}

	z.Delete("web")
	z.WaitClean(before)
	if strings.Contains(z.Output(), "killing") {
		t.Errorf("nginx did not get its image's stop signal:\n%s", z.Output())
	}
}

func TestRedisRunsAsItsImagesUser(t *testing.T) {
	z := start(t)
	z.Push(lab.Redis(t))
	unit := serve(z, "cache", workload("cache", `{"name": "redis", "image": "redis:lab",
		"readiness": {"exec": {"command": ["redis-cli", "ping"]}}, "liveness": {"tcp": {"port": 6379}}}`))[0]

	conn, err := z.Host.Dial(t.Context(), "tcp", unit.Address.String()+":6379")
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	fmt.Fprint(conn, "SET colour teal\r\nSAVE\r\nQUIT\r\n")
	answer, _ := io.ReadAll(conn)
	equal(t, "answers", string(answer), "+OK\r\n+OK\r\n+OK\r\n")
	equal(t, "state", output(t, z, "cache", unit, "redis-cli get colour; id -u; pwd; stat -c %u dump.rdb"), "teal\n999\n/data\n999")
}

func TestContainersStartInOrderAndStopInReverse(t *testing.T) {
	z := start(t)
	const shared = `"mounts": [{"scratch": "work", "path": "/work"}]`
	// Each takes a moment, so that one which did not wait would get ahead of it.
	staying := func(name, then string) string {
		return fmt.Sprintf(`trap 'sleep 0.2; echo %[1]s stops >>/work/order; cat /work/order; exit 0' TERM
			sleep 0.2; echo %[1]s starts >>/work/order; %[2]s; sleep 1000 & wait`, name, then)
	}
	sidecar := func(name string) string {
		return shell(name, staying(name, "touch /tmp/up"), shared,
			`"role": "sidecar", "readiness": {"exec": {"command": ["test", "-e", "/tmp/up"]}}`)
	}
	z.Apply(with(workload("app", strings.Join([]string{
		shell("main", `echo main starts >>/work/order; echo >/zaroz/signals/ready; until [ -e /work/done ]; do sleep 0.05; done`, shared),
		sidecar("proxy"), sidecar("shipper"),
		shell("first", "sleep 0.2; echo first >>/work/order", shared, `"role": "init"`),
		shell("second", "echo second >>/work/order", shared, `"role": "init"`),
	}, ","), `"scratch": {"work": {"size_mib": 8}}, "policy": {}, "restart": "never"`)))

	unit := z.WaitState("app", api.WorkloadReady)[0]
	execToExit(z, "app", unit, "proxy", "touch /work/done")
	z.WaitUnit("app", "to succeed", func(u api.Unit) bool { return u.State == api.UnitSucceeded })
	equal(t, "order", z.Logs("app", unit.Key, "proxy"),
		"first\nsecond\nproxy starts\nshipper starts\nmain starts\nshipper stops\nproxy stops\n")
}

func TestAPodIsReadyOnlyOnceThisRunHasSaidSo(t *testing.T) {
	z := start(t)
	z.Apply(workload("game", shell("game", `until [ -e /tmp/crash ]; do sleep 0.05; done; exit 3`,
		`"user": "nobody", "limits": {"memory_mib": 48}`), `"policy": {}`))
	waiting := func(restarts int) api.Unit {
		return z.WaitUnit("game", "to wait for the signal", func(u api.Unit) bool {
			return u.State == api.UnitStarting && strings.Contains(u.Reason, "/zaroz/signals/ready") && u.Containers[0].Restarts == restarts
		})
	}
	unit := waiting(0)
	contains(t, output(t, z, "game", unit, "env"), "ZAROZ_CONTRACT_VERSION=1", "ZAROZ_DIR=/zaroz", "ZAROZ_UNIT_ID="+unit.ID,
		"ZAROZ_UNIT_KEY="+unit.Key,
		"ZAROZ_WORKLOAD=game", "ZAROZ_PRIVATE_NAME="+unit.Key+".game", "ZAROZ_REGION=local", "ZAROZ_PROJECT_ID=",
		"ZAROZ_SERVICE_INSTANCE_ID=", "MEMORY_LIMIT_MIB=48")
	contains(t, output(t, z, "game", unit, "cd /zaroz; cat contract.json unit.json state.json user-data.json allocation.json"),
		`"version":1`, `"key":"`+unit.Key, `"draining":false`, "null\nnull")
	output(t, z, "game", unit, "! touch /zaroz/state.json && touch /zaroz/signals/ready")
	z.WaitState("game", api.WorkloadReady)

	execToExit(z, "game", unit, "game", "touch /tmp/crash")
	waiting(1)

	plain := serve(z, "plain", workload("plain", shell("plain", stay)))[0]
	output(t, z, "plain", plain, "test ! -e /zaroz; ! env | grep -e ZAROZ -e MEMORY_LIMIT")
}

func TestAnUnprivilegedWorkerSignalsThroughTheSocket(t *testing.T) {
	z := start(t)
	z.Push(lab.Nginx(t))
	z.Apply(workload("web", `{"name": "web", "image": "nginx:lab", "readiness": {"tcp": {"port": 81}}, `+
		`"mounts": [{"files": "conf", "path": "/etc/nginx/conf.d"}]}`,
		`"policy": {}, "files": {"conf": {"zaroz.conf": {"text": "server { listen 81; `+
			`location / { proxy_pass http://unix:/zaroz/signal.sock; } }"}}}`))
	unit := z.WaitUnit("web", "to wait for the signal", func(u api.Unit) bool { return strings.Contains(u.Reason, "ready signal") })

	z.Kill(lab.Agent) // the next one must serve the same path
	web := http.Client{Transport: &http.Transport{DialContext: z.Host.Dial, DisableKeepAlives: true}}
	var body []byte
	z.Eventually(func() error {
		response, err := web.Post(fmt.Sprintf("http://%s:81/signals/ready", unit.Address), "", nil)
		if err != nil {
			return err
		}
		defer response.Body.Close()
		body, err = io.ReadAll(response.Body)
		if response.StatusCode != http.StatusOK {
			return fmt.Errorf("%s: %s", response.Status, body)
		}
		return err
	})
	contains(t, string(body), `"ready":true`, `"draining":false`)
	z.WaitState("web", api.WorkloadReady)
}
