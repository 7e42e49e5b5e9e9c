package main

import (
	"io"

	"github.com/zero/zero/conformance/lab"
	"github.com/zero/zero/control/client"
	"github.com/zero/zero/schemas/api"
)

func operations(t *trial) {
	z := t.side.(*zeroSide).zero
	scrape := func() error {
		answer, err := z.Client.Open(t.ctx, api.GetNodeMetrics.Endpoint, client.At("dev"), nil)
		if err != nil {
			return err
		}
		defer answer.Close()
		_, err = io.Copy(io.Discard, answer)
		return err
	}
	t.resize(t.Pods)
	for range t.rounds {
		t.rest()
		for range 10 {
			t.record("scrape", milliseconds(func() { t.must(scrape()) }))
		}
		t.record("agent-restart", milliseconds(func() {
			z.Kill(lab.Agent)
			z.Eventually(scrape)
		}))
		t.side.awaitSettled(t.Pods)
	}
}
