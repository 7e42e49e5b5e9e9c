package spec

import (
	"testing"
)

func TestCountersAndAPoolsRoomAreChecked(t *testing.T) {
	players := map[string]Counter{"players": {Capacity: 4}}
	for _, c := range []struct {
		policy Policy
		pool   Pool
		want   string
	}{
		{Policy{Counters: players}, Pool{Room: &Room{Name: "players", Free: 9}}, ""},
		{Policy{Counters: map[string]Counter{"a/b": {}}}, Pool{}, "name"},
		{Policy{Counters: map[string]Counter{"players": {Count: 5, Capacity: 4}}}, Pool{}, "range"},
		{Policy{Counters: players, Lists: map[string]List{"players": {}}}, Pool{}, "unique"},
		{Policy{Lists: map[string]List{"names": {Capacity: 2, Values: []string{"a", "a"}}}}, Pool{}, "duplicate"},
		{Policy{Lists: map[string]List{"names": {Values: []string{"a"}}}}, Pool{}, "range"},
		{Policy{Counters: players}, Pool{Room: &Room{Name: "player", Free: 9}}, "reference"},
		{Policy{Counters: players}, Pool{Room: &Room{Name: "players"}}, "required"},
		{Policy{Lists: map[string]List{"names": {}}}, Pool{Room: &Room{Name: "names", Free: 1}}, "range"},
		{Policy{}, Pool{Min: 3, Max: 2}, "range"},
	} {
		checked, got := checker{spec: &Spec{Pod: Pod{Policy: &c.policy}, Settings: Settings{Pool: &c.pool}}}, ""
		checked.counters()
		for _, fault := range checked.faults {
			got += fault.Rule
		}
		if got != c.want {
			t.Errorf("%+v with %+v gives %v", c.policy, c.pool, checked.faults)
		}
	}
}
