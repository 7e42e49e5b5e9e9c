package fleet

import "github.com/zero/zero/schemas/spec"

func (s *server) counters(content *value) {
	policy := s.pod.Policy
	for _, v := range content.get("counters").members() {
		counter := spec.Counter{Count: v.get("count").number(0), Capacity: v.get("capacity").number(defaultCapacity)}
		policy.Counters = with(policy.Counters, v.name, counter)
	}
	for _, v := range content.get("lists").members() {
		list := spec.List{Values: v.get("values").texts(), Capacity: v.get("capacity").number(defaultCapacity)}
		policy.Lists = with(policy.Lists, v.name, list)
		if _, taken := policy.Counters[v.name]; taken {
			v.refuse("has the name of a counter, and an allocation's take could not tell them apart; rename one of the two")
		}
	}
}
