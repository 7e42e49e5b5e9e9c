package db_test

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"testing"

	"pgregory.net/rapid"

	"github.com/zero/zero/control/db"
	"github.com/zero/zero/internal/seeded"
)

var (
	numbers = db.NewTable[int]()
	notes   = db.NewQueue[string]()
)

func TestMain(m *testing.M) { seeded.Main(m, 50, 60) }

func TestTransactionsAndSnapshotsAgreeWithPlainMaps(t *testing.T) {
	type moment struct {
		savepoint db.Savepoint
		snapshot  *db.Snapshot
		rows      map[string]int
		notes     []string
	}
	rapid.Check(t, func(t *rapid.T) {
		tx, rows := db.NewTx(), map[string]int{}
		var noted []string
		var published []moment
		open := []moment{{rows: map[string]int{}}} // the first is the last publication
		keys := rapid.Map(rapid.IntRange(0, 200), strconv.Itoa)
		t.Repeat(map[string]func(*rapid.T){
			"write": func(t *rapid.T) {
				for _, key := range rapid.SliceOfN(keys, 1, 40).Draw(t, "keys") {
					value := rapid.IntRange(0, 3).Draw(t, "value")
					if old := numbers.Put(tx, key, value); old != rows[key] {
						t.Fatalf("%s had %d, not %d", key, old, rows[key])
					}
					rows[key] = value
					maps.DeleteFunc(rows, func(_ string, value int) bool { return value == 0 })
					notes.Add(tx, key)
					noted = append(noted, key)
				}
			},
			"savepoint": func(*rapid.T) {
				open = append(open, moment{tx.Savepoint(), nil, maps.Clone(rows), slices.Clone(noted)})
			},
			"rollback": func(t *rapid.T) {
				open = open[:rapid.IntRange(1, len(open)).Draw(t, "depth")]
				to := open[len(open)-1]
				tx.Rollback(to.savepoint)
				rows, noted = maps.Clone(to.rows), slices.Clone(to.notes)
			},
			"publish": func(t *rapid.T) {
				tx.Publish(func(snapshot *db.Snapshot) {
					changes, replayed := tx.Since(open[0].savepoint), maps.Clone(open[0].rows)
					for _, change := range numbers.Changes(changes) {
						if change.Old != replayed[change.Key] || change.Old == change.New {
							t.Fatalf("the change %+v does not follow from %d", change, replayed[change.Key])
						}
						replayed[change.Key] = change.New
					}
					maps.DeleteFunc(replayed, func(_ string, value int) bool { return value == 0 })
					if !maps.Equal(replayed, rows) || !slices.Equal(notes.Items(changes), noted) {
						t.Fatalf("the changes lead to %v and %v, not to %v and %v", replayed, notes.Items(changes), rows, noted)
					}
					open, noted = []moment{{tx.Savepoint(), snapshot, maps.Clone(rows), nil}}, nil
					published = append(published, open[0])
				})
			},
			"": func(t *rapid.T) {
				for _, m := range append(published, moment{snapshot: tx.Current(), rows: rows}) {
					if got := maps.Collect(numbers.All(m.snapshot)); !maps.Equal(got, m.rows) {
						t.Fatalf("a snapshot has %v, not %v", got, m.rows)
					}
				}
			},
		})
	})
}

func TestAPrefixBoundsEachScan(t *testing.T) {
	tx := db.NewTx()
	for i, key := range []string{"a", "a/1", "a/2", "a/3", "a0", "b/1"} {
		numbers.Put(tx, key, i+1)
	}
	rows := tx.Current()
	rest, first := numbers.First(rows, "a/", "15")
	_, none := numbers.First(rows, "a/", "4")
	got := fmt.Sprint(numbers.List(rows, "a/"), numbers.Count(rows, "a"), rest, first, none, numbers.Last(rows, "a/"),
		numbers.Last(rows, "ab"))
	if want := fmt.Sprint([]int{2, 3, 4}, 5, "2", 3, 0, 4, 0); got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}
