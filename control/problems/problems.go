// Package problems keeps the list of what needs a person, and decides when an alert tells of it.
//
// Each source looks at one kind of thing, and only at those that have changed. What it finds is stored, so that a problem keeps
// its start, and its place between two alerts, through a restart. A healthy thing has no row and no timer.
package problems

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/zero/zero/control/alerts"
	"github.com/zero/zero/control/db"
	"github.com/zero/zero/control/engine"
	"github.com/zero/zero/control/state"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/spec"
	"github.com/zero/zero/schemas/strict"
)

// sources lists them all.
var sources = []source{workloads, webhooks, hostNames, volumes, nodes, tokens, restore, backups, deliveries}

// source finds the problems of one kind of thing.
type source struct {
	kind string
	// triggers is as an engine.Controller's. No key has a space.
	triggers func(v state.View, changes db.Changes, wake func(key string, within time.Duration))
	// inspect reports each problem that a thing has now. The thing may be gone. A problem that it neither reports nor keeps has ended.
	inspect func(in *inspection, key string)
	// whilePaused has it run even while a restore waits to be confirmed.
	whilePaused bool
}

// soon is how long a source waits after a change. Many changes then share one look, and no caller waits for it.
const soon = 500 * time.Millisecond

// maxMessageRunes bounds what a node can make control store.
const maxMessageRunes = 800

// rows are by a source's kind, a thing's key and a code, with spaces between.
var rows = state.Define[row]("problem")

// List gives the problems, in the order of SortKey.
func List(v state.View) []api.Problem { return list(v, func(r *row) bool { return r.active() }) }

// Announced gives those whose start is due an alert, and whose end is not yet.
func Announced(v state.View) []api.Problem { return list(v, func(r *row) bool { return r.Announced }) }

func list(v state.View, match func(*row) bool) (problems []api.Problem) {
	for _, r := range rows.All(v) {
		if match(r) {
			problems = append(problems, r.Problem)
		}
	}
	slices.SortFunc(problems, func(a, b api.Problem) int {
		return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name), cmp.Compare(a.Code, b.Code))
	})
	return problems
}

// SortKey is a text that sorts as the problem does.
func SortKey(p api.Problem) string { return p.Namespace + " " + p.Name + " " + string(p.Code) }

// Controllers gives one for each source, and the one that makes alerts of what they find. All their waits follow from a delay.
func Controllers(delay time.Duration) (all []engine.Controller) {
	for _, s := range sources {
		all = append(all, s.controller(delay))
	}
	return append(all, alerts.Controller(delay/3, 4*delay))
}

func (s source) controller(delay time.Duration) engine.Controller {
	return engine.Controller{
		Kind: s.kind + " problems", WhilePaused: s.whilePaused,
		Triggers: func(v state.View, changes db.Changes, wake func(string, time.Duration)) {
			s.triggers(v, changes, wake)
			for _, change := range rows.Writes(changes) { // those that are loaded may be of things that are gone
				if rest, own := strings.CutPrefix(change.Key, s.kind+" "); own {
					key, _, _ := strings.Cut(rest, " ")
					wake(key, soon)
				}
			}
		},
		Reconcile: func(tx *state.Tx, key string) time.Time {
			in := &inspection{Tx: tx, prefix: s.kind + " " + key + " ", delay: delay}
			s.inspect(in, key)
			in.conclude()
			return in.wake
		},
	}
}

// wakeChanged is the triggers of a source whose keys are those of a table.
func wakeChanged[V comparable](table db.Rows[V]) func(state.View, db.Changes, func(string, time.Duration)) {
	return func(_ state.View, changes db.Changes, wake func(string, time.Duration)) {
		for _, change := range table.Writes(changes) {
			wake(change.Key, soon)
		}
	}
}

// inspection is one look at one thing.
type inspection struct {
	*state.Tx
	// namespace and name are the thing's. A source sets them before it reports.
	namespace, name string

	prefix string
	delay  time.Duration
	found  []api.Problem
	kept   []api.ProblemCode
	wake   time.Time
}

// report notes a problem, unless one with its code has been. The message gives the cause and the next step.
func (in *inspection) report(code api.ProblemCode, format string, args ...any) {
	if !in.reported(code) {
		in.found = append(in.found, api.Problem{
			Code: code, Namespace: in.namespace, Name: in.name, Message: strict.Shorten(fmt.Sprintf(format, args...), maxMessageRunes),
		})
	}
}

func (in *inspection) reported(code api.ProblemCode) bool {
	return slices.ContainsFunc(in.found, func(p api.Problem) bool { return p.Code == code })
}

// keep says that it cannot be told now whether the thing has these problems. Unless reported, they neither start nor end.
func (in *inspection) keep(codes ...api.ProblemCode) {
	for _, code := range codes {
		if !slices.Contains(in.kept, code) {
			in.kept = append(in.kept, code)
		}
	}
}

// listed reports whether the thing had a problem at the last look.
func (in *inspection) listed(code api.ProblemCode) bool {
	r := rows.Get(in, in.prefix+string(code))
	return r != nil && r.active()
}

// waitUntil reports whether a time has come. If it has not, the thing gets another look then.
func (in *inspection) waitUntil(at time.Time) (come bool) {
	return engine.WaitUntil(in.Tx, at, &in.wake)
}

// command is one to suggest, in the thing's namespace.
func (in *inspection) command(words ...string) string {
	if in.namespace != "" && in.namespace != spec.DefaultNamespace {
		words = append(words, "-n", in.namespace)
	}
	return "`zero " + strings.Join(words, " ") + "`"
}
