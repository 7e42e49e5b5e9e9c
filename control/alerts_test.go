package control_test

import (
	"fmt"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/zero/zero/client"
	"github.com/zero/zero/control"
	"github.com/zero/zero/internal/must"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/test/lab"
)

func (c *cluster) problems() []api.Problem {
	return must.Get(client.Get(c.ctx, c.client, api.ListProblems, client.At())).Problems
}

// awaitProblems waits until the list has just these codes.
func (c *cluster) awaitProblems(codes ...api.ProblemCode) (list []api.Problem) {
	c.Helper()
	lab.Eventually(c, func() error {
		list = c.problems()
		if !slices.EqualFunc(list, codes, func(p api.Problem, code api.ProblemCode) bool { return p.Code == code }) {
			return fmt.Errorf("the problems are %v, want %v", list, codes)
		}
		return nil
	})
	return list
}

func TestAlertsWaitForAReceiverThatIsDownAndItsURLStaysSecret(t *testing.T) {
	receiver := lab.NewAlertReceiver(t, must.Get(net.Listen("tcp", "127.0.0.1:0")))
	c := newCluster(t)
	set := func(url string) (api.Alerts, error) {
		return client.Call(c.ctx, c.client, api.SetAlerts, client.At(), api.AlertReceiver{URL: url})
	}
	test := func() error { return failure(client.Get(c.ctx, c.client, api.TestAlerts, client.At())) }
	secretURL := receiver.URL + "/hunter2?hunter2"
	c.refused(test(), api.NotFound, "zero alerts set")
	c.refused(failure(set(secretURL)), api.Invalid, "--allow-webhooks-to 127.0.0.1/32")
	c.refused(failure(set("hunter2")), api.Invalid, "http or https")
	allowed := control.Config{AlertDelay: 3 * time.Millisecond, WebhookTargets: []netip.Prefix{netip.MustParsePrefix("127.0.0.1/32")}}
	c.restartWith(allowed)

	// A problem that is older than the receiver is told too.
	c.deploy(workload{})
	c.awaitProblems(api.ProblemUnitUnplaced)
	receiver.Down.Store(true)
	secret := must.Get(set(secretURL)).Secret
	c.refused(test(), api.Conflict, "with 502")
	shown := fmt.Sprint(c.awaitProblems(api.ProblemAlertsFailing, api.ProblemUnitUnplaced))
	contains(t, shown, receiver.URL+": the receiver answered the alert with 502")
	c.remove("web")
	c.awaitProblems(api.ProblemAlertsFailing)

	// The address is checked at each connection.
	c.restartWith(control.Config{AlertDelay: allowed.AlertDelay})
	refusal := test()
	c.refused(refusal, api.Conflict, "not a public address")
	shown += fmt.Sprint(refusal, must.Get(client.Get(c.ctx, c.client, api.GetAlerts, client.At())),
		must.Get(client.Get(c.ctx, c.client, api.ListAudit, client.At())))
	c.stop()
	for _, file := range must.Get(filepath.Glob(filepath.Join(c.dir, "*.db*"))) {
		shown += string(must.Get(os.ReadFile(file)))
	}
	contains(t, shown, "alert_receiver")
	equal(t, "mentions of the URL or the secret", strings.Count(shown, "hunter2")+strings.Count(shown, secret[len("whsec_"):]), 0)

	receiver.Down.Store(false)
	c.settings = allowed
	c.start()
	equal(t, "the first alert", receiver.Next(secret).Type, api.AlertStarted)
	equal(t, "the second", receiver.Next(secret).Type, api.AlertEnded)
	c.awaitProblems()
	lab.Eventually(t, func() error {
		if status := must.Get(client.Get(c.ctx, c.client, api.GetAlerts, client.At())); status.Waiting > 0 {
			return fmt.Errorf("%+v", status)
		}
		return nil
	})
	c.restartWith(allowed)
	c.check(test())
	equal(t, "the third", receiver.Next(secret).Type, api.AlertTest)

	must.Get(client.Get(c.ctx, c.client, api.RemoveAlerts, client.At()))
	c.refused(test(), api.NotFound)
}
