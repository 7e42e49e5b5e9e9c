package e2e

import (
	"fmt"
	"io"
	"strings"
	"testing"

	"github.com/go-json-experiment/json"
	"github.com/prometheus/client_golang/prometheus/testutil/promlint"

	"github.com/zero/zero/client"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/test/lab"
)

func TestMetricsTopAndTheRecordShowWhatPodsDo(t *testing.T) {
	z := start(t, "--node-metrics", "127.0.0.1:9100")
	unit := serve(z, "busy",
		workload("busy", shell("spin", `head -c 20000000 /dev/zero >/dev/shm/held; httpd -h /dev/shm; echo up; while :; do :; done`,
			`"reaper": true, "limits": {"cpu": 0.1, "memory_mib": 64}`)))[0]
	serve(z, "calm", workload("calm", shell("c", stay)))
	z.WaitLog("busy", unit.Key, "", "up")
	z.Get(unit, 80, "/held")

	z.Eventually(func() error {
		for _, p := range lab.Call(z, api.GetNodeUsage, client.At("dev"), api.None{}).Pods {
			if c := p.Containers[0]; p.Pod == unit.Pod && p.Ready && p.SentBytes > 20e6 && p.ReceivedBytes < 2e6 && c.CPUSeconds > 0 &&
				c.ThrottledSeconds > 0 &&
				c.MemoryBytes > 20e6 && c.MemoryLimitBytes == 64<<20 && c.Processes >= 3 {
				return nil
			}
		}
		return fmt.Errorf("the usage is %+v", lab.Call(z, api.GetNodeUsage, client.At("dev"), api.None{}))
	})
	answer, err := z.Client.Open(t.Context(), api.GetNodeMetrics.Endpoint, client.At("dev"), nil)
	if err != nil {
		t.Fatal(err)
	}
	defer answer.Close()
	relayed, _ := io.ReadAll(answer)
	if problems, err := promlint.New(strings.NewReader(string(relayed))).Lint(); err != nil || len(problems) > 0 {
		t.Errorf("Prometheus' linter says %v, %v", problems, err)
	}
	direct, err := lab.Get(t.Context(), z.Host, "http://127.0.0.1:9100/metrics")
	equal(t, "the open port's error", err, nil)
	for _, text := range []string{string(relayed), direct} {
		contains(t, text, "zero_agent_connected 1\n", "zero_agent_pods 2\n", "process_resident_memory_bytes ",
			fmt.Sprintf(`zero_container_memory_limit_bytes{container="spin",namespace="default",pod=%q,unit=%q,workload="busy"} `+
				`6.7108864e+07`, unit.Pod, unit.Key))
	}

	table := strings.Split(z.CLI("top", "--sort", "memory").Stdout, "\n")
	contains(t, table[0], "2 pods on 1 node")
	equal(t, "routes with no host name", strings.Contains(direct+z.CLI("top", "--json").Stdout, "route"), false)
	contains(t, table[2], unit.Key+".busy", "MiB", "dev")
	z.Eventually(func() error {
		var view struct {
			Pods []struct {
				Cores float64 `json:"cores"`
			} `json:"pods"`
		}
		if err := json.Unmarshal([]byte(z.CLI("top", "busy", "--json").Stdout), &view); err != nil || len(view.Pods) != 1 ||
			view.Pods[0].Cores == 0 {
			return fmt.Errorf("top shows %+v, %v", view, err)
		}
		return nil
	})

	output(t, z, "busy", unit, "true hunter2")
	record := z.CLI("audit", "busy").Stdout
	contains(t, record, "applyWorkload", "unitExec", "unit "+unit.Key+": sh in spin")
	equal(t, "the record quotes an argument", strings.Contains(record, "hunter2"), false)

	release := killAndKeepDown(t, z, lab.Agent, lab.Dev)
	defer release()
	contains(t, z.CLI("top").Stdout, "1 node unread: the node dev")
}

func TestNothingButTheAPIListensUnlessAsked(t *testing.T) {
	z := start(t)
	listening, err := z.Host.Command("ss", "--no-header", "--listening", "--tcp", "--numeric", "not sport = :53").Output()
	equal(t, "error", err, nil)
	contains(t, string(listening), strings.TrimPrefix(z.Client.URL(), "https://"))
	equal(t, string(listening), strings.Count(string(listening), "\n"), 1)
}
