package routing_test

import (
	"fmt"
	"slices"
	"testing"
)

func TestAPortAdmitsOnlyTheNodesOfItsCallers(t *testing.T) {
	w := newWorld(t, "a", "b", "c")
	w.mustApply("x/db", `"listens": [{"name": "sql", "port": 1}, {"name": "admin", "port": 2}, {"name": "web", "port": 3, `+
		`"public": {"port": 80}}]`, `"replicas": 3`)
	w.mustApply("x/app", `"connects": [{"workload": "db", "port": "sql"}]`, `"replicas": 1`)
	w.check()
	db, _ := w.View().Workload("x", "db")
	app, _ := w.View().Workload("x", "app")
	var want, got []string
	for _, u := range w.View().UnitsOf(app) {
		want = []string{fmt.Sprintf("1 [%s] false", u.Pod.Node), "2 [] false", "3 [] true"}
	}
	for _, u := range w.View().UnitsOf(db) {
		got = nil
		for _, accept := range w.nodes[u.Pod.Node].told.Policies[u.Pod.ID].Accepts {
			got = append(got, fmt.Sprint(accept.Port.Number, accept.Nodes, accept.AllNodes))
		}
		slices.Sort(got)
		w.require(slices.Equal(got, want), "the pod on %s admits %q, and not %q", u.Pod.Node, got, want)
	}
	w.require(len(got) == 3, "db has no pods")
}
