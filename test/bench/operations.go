package main

import (
	"io"

	"github.com/zero/zero/client"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/test/lab"
)

func operations(t *trial) {
	z := t.side.(*zeroSide)
	t.resize(t.Pods)
	for range t.rounds {
		t.rest()
		for range 10 {
			t.record("scrape", milliseconds(func() { t.must(z.scrape()) }))
		}
		t.record("agent-restart", z.timeAgentRestart())
	}
}

func (z *zeroSide) scrape() error {
	answer, err := z.zero.Client.Open(z.t.ctx, api.GetNodeMetrics.Endpoint, client.At("dev"), nil)
	if err != nil {
		return err
	}
	defer answer.Close()
	_, err = io.Copy(io.Discard, answer)
	return err
}

func (z *zeroSide) timeAgentRestart() float64 {
	took := milliseconds(func() {
		z.zero.Kill(lab.Agent)
		z.zero.Eventually(z.scrape)
	})
	z.awaitSettled(z.pods)
	z.t.confirmRunning(z.pods)
	return took
}
