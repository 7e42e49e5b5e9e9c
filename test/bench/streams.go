package main

import (
	"bufio"
	"fmt"
	"io"
	"net/http"
	"strconv"

	"github.com/go-json-experiment/json"

	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/test/lab"
)

// startActor runs one pod whose log has room for all that it will write.
func (z *zeroSide) startActor(name string) api.Unit {
	z.zero.Push(lab.Actor(z.t))
	z.zero.Apply(fmt.Sprintf(`{"name": %q, "pod": {%s,
		"containers": [{"name": "actor", "image": "actor:lab", "limits": {"cpu": %d, "log_mib": 1024}}]}}`, name, lab.ActorListens, cpus))
	return z.zero.WaitState(name, api.WorkloadReady)[0]
}

// download times a request on a new connection, and checks the size of the answer.
func (t *trial) download(address, path string, size int) float64 {
	web := http.Client{Timeout: lab.Timeout, Transport: &http.Transport{DialContext: t.host.Dial, DisableKeepAlives: true}}
	request, err := http.NewRequestWithContext(t.ctx, http.MethodGet, "http://"+address+path, nil)
	t.must(err)
	return milliseconds(func() {
		response, err := web.Do(request)
		t.must(err)
		defer response.Body.Close()
		got, err := io.Copy(new(counter), response.Body)
		t.must(err)
		t.expect("the status of "+path, response.StatusCode, http.StatusOK)
		t.expect("bytes from "+path, int(got), size)
	})
}

func (t *trial) downloadBytes(address string, size int) float64 {
	return t.download(address, fmt.Sprint("/bytes?count=", size), size)
}

func actorAddress(actor api.Unit) string { return fmt.Sprint(actor.Address, ":", helloPort) }

// forward starts zero forward, and gives the address at which it listens.
func (z *zeroSide) forward(name string) string {
	cmd := z.zero.Command("forward", name, "0:http", "--json")
	out, err := cmd.StdoutPipe()
	z.t.must(err)
	z.t.must(cmd.Start())
	z.t.Cleanup(func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
	})
	line, err := bufio.NewReader(out).ReadBytes('\n')
	z.t.must(err)
	var said struct {
		Address string `json:"address"`
	}
	z.t.must(json.Unmarshal(line, &said))
	return said.Address
}

func streams(t *trial) {
	z := t.side.(*zeroSide)
	direct, size := actorAddress(z.startActor("source")), t.DataMiB<<20
	forwarded := z.forward("source")
	execStream := func(blocks int) float64 {
		var out counter
		took := z.timeOutput(&out, "exec", "source", "--", "dd", "if=/dev/zero", "bs=65536", "count="+strconv.Itoa(blocks))
		t.expect("bytes from exec", out.bytes, blocks<<16)
		return took
	}
	for range t.rounds {
		for range 10 {
			t.record("exec", z.timeCLI("exec", "source", "--", "true"))
			t.record("forward", t.downloadBytes(forwarded, 1))
		}
		t.recordGrowth("exec-stream", "exec-growth", execStream(size>>16/10), execStream(size>>16))
		took := t.recordGrowth("forward-stream", "forward-growth", t.downloadBytes(forwarded, size/10), t.downloadBytes(forwarded, size))
		t.record("forward-cost", took/t.downloadBytes(direct, size))
	}
}
