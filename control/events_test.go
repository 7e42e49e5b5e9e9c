package control_test

import (
	"fmt"
	"testing"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/zero/zero/client"
	"github.com/zero/zero/control"
	"github.com/zero/zero/internal/must"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/test/lab"
)

func TestAPageOfEventsIsReadInOrderFromManyRows(t *testing.T) {
	const commits = 300 // more rows than one query takes
	database := lab.StartDatabase(t, lab.NewHost(t))
	for name, url := range map[string]string{"SQLite": "", "PostgreSQL": database.URL(database.Create(t), database.Dir)} {
		t.Run(name, func(t *testing.T) {
			c := &cluster{TB: t, ctx: t.Context(), dir: t.TempDir(), settings: control.Config{Store: url}}
			c.start()
			c.push("web:1", "one")
			c.deploy(workload{settings: `"replicas": 0`})
			must.Get(client.Call(c.ctx, c.client, api.CreateUnit, in("web"), api.NewUnit{Key: "u", Stopped: true}))
			for i := range commits {
				must.Get(client.Call(c.ctx, c.client, api.UpdateUnit, in("web", "u"),
					api.UnitChange{UserData: jsontext.Value(fmt.Sprint(i))}))
			}
			page := must.Get(client.Get(c.ctx, c.client, api.ListEvents, in("web").With("after", "1").With("limit", "1000")))
			equal(t, "events", len(page.Events), commits)
			for i, event := range page.Events {
				equal(t, "sequence", event.Sequence, 2+i)
			}
		})
	}
}
