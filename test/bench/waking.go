package main

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"time"

	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/spec"
)

// waking times the one request that wakes a service, in turn with a cold start of the same pod.
func waking(t *trial) {
	z := t.side.(*zeroSide)
	const host = "sleeper.test"
	sleeper := func(name string, public *spec.Public) {
		wanted := z.spec(name, 0, 0)
		wanted.Pod.Listens[0].Public = public
		wanted.Settings.Replicas, wanted.Settings.Autoscale = nil, &spec.Autoscale{Max: 1, IdleSeconds: 1}
		t.must(z.planAndApply(wanted))
	}
	sleeper("by-http", plainRoute(host))
	sleeper("by-tcp", &spec.Public{Port: helloPort}) // or else a node with none of its callers would not know it
	awaitSleep := func() {
		for _, name := range []string{"by-http", "by-tcp"} {
			z.zero.WaitWorkload(name, "to sleep", func(w api.Workload) bool { return w.Status.Asleep })
		}
		time.Sleep(200 * time.Millisecond) // for the last pod's clean-up
	}
	addresses := map[string]string{"wake-http": "127.0.0.1:80", "wake-tcp": netip.AddrPortFrom(z.addressOf("by-tcp"), helloPort).String()}
	took := map[string][]float64{}
	sample := func(row string, f func()) {
		took[row] = append(took[row], milliseconds(f))
		t.record(row, took[row][len(took[row])-1])
	}
	for range 5 * t.rounds {
		awaitSleep()
		sample("wake-cold", func() {
			z.scale(1)
			t.must(t.awaitAnswer(z.awaitAddress()))
		})
		z.awaitSettled(1)
		t.resize(0)
		for _, row := range []string{"wake-http", "wake-tcp"} {
			time.Sleep(200 * time.Millisecond)
			sample(row, func() { t.must(t.askOnce(addresses[row], host)) })
		}
	}
	t.record("wake-added", max(0.1, max(median(took["wake-http"]), median(took["wake-tcp"]))-median(took["wake-cold"])))
}

// askOnce sends one request, which is not repeated.
func (t *trial) askOnce(address, host string) error {
	dial := func(ctx context.Context, network, _ string) (net.Conn, error) {
		return t.host.Dial(ctx, network, address)
	}
	web := http.Client{Timeout: time.Minute, Transport: &http.Transport{DialContext: dial, DisableKeepAlives: true}}
	request, err := http.NewRequestWithContext(t.ctx, http.MethodGet, "http://"+host+"/ready", nil)
	if err != nil {
		return err
	}
	response, err := web.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("%s answers %s: %s", address, response.Status, body)
	}
	return err
}
