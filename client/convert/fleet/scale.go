package fleet

import (
	"strings"

	"github.com/zero/zero/schemas/spec"
)

// defaultRolloutPercent is Agones' for both maxSurge and maxUnavailable.
const defaultRolloutPercent = 25

// scale converts how many servers a Fleet has, where they go and how they are replaced.
func (s *server) scale(fleet *resource) {
	content, settings := fleet.get("spec"), &s.workload.Settings
	replicas := content.get("replicas").number(0)
	for _, r := range s.resources {
		if r.kind != "FleetAutoscaler" || r.get("spec", "fleetName").text() != fleet.ownName {
			continue
		}
		if settings.Pool != nil {
			r.get("spec", "fleetName").refuse("names a Fleet that has another autoscaler; keep one")
		}
		settings.Pool = s.autoscaler(r)
	}
	if settings.Pool == nil {
		settings.Replicas = &replicas
	} else {
		content.get("replicas").noEffect("the autoscaler's policy sizes the pool from the start")
	}
	if content.get("scheduling").choice("Packed", "Distributed") == "Packed" {
		settings.Placement = spec.Packed
	}
	content.get("priorities").noEffect("a take joins the fullest server that has room, and a scale-down stops free servers first")
	s.strategy(content.get("strategy"), max(replicas, settings.Size(), 1))
}

func (s *server) strategy(strategy *value, size int) {
	rolling := strategy.get("rollingUpdate")
	if strategy.get("type").choice("RollingUpdate", "Recreate") == "Recreate" {
		rolling.settled = true
		if pool := s.workload.Settings.Pool; pool != nil {
			size = max(size, pool.Max)
		}
		s.workload.Settings.Rollout = &spec.Rollout{MaxSurge: new(0), MaxUnavailable: &size}
		return
	}
	count := func(field *value) *int {
		number, isPercent := field.numberOrPercent(defaultRolloutPercent)
		if isPercent {
			number = max(1, divideUp(size*number, 100))
			field.note("becomes %d: a rollout's pace is a number, here taken from a size of %d", number, size)
		}
		return &number
	}
	s.workload.Settings.Rollout = &spec.Rollout{
		MaxSurge: count(rolling.get("maxSurge")), MaxUnavailable: count(rolling.get("maxUnavailable")),
	}
}

func (s *server) autoscaler(r *resource) *spec.Pool {
	r.used = true
	r.get("metadata").ignore("labels", "annotations")
	r.get("spec", "sync").noEffect("a pool refills as soon as a server is taken")
	policy := r.get("spec", "policy")
	switch kind := policy.get("type"); kind.required() {
	case "Buffer":
		return bufferPool(policy.get("buffer"))
	case "Counter", "List":
		return s.roomPool(policy.get(strings.ToLower(kind.text())))
	case "":
	default:
		kind.refuse("only Buffer, Counter and List are converted; use one, and have your own scaler or a cron job apply other sizes")
	}
	policy.settled = true
	return &spec.Pool{}
}

func bufferPool(buffer *value) *spec.Pool {
	buffer.get("maxReplicas").required()
	pool := &spec.Pool{Min: buffer.get("minReplicas").number(0), Max: buffer.get("maxReplicas").number(0)}
	pool.Ready, pool.ReadyPercent = bufferSize(buffer.get("bufferSize"))
	if pool.Min == 0 && strings.HasSuffix(buffer.get("bufferSize").text(), "%") {
		buffer.get("minReplicas").refuse("must be 1 or more when bufferSize is a percentage, since a share of no servers is none")
	}
	return pool
}

// roomPool converts a policy that keeps room in a counter or list. Its bounds are capacities, and a pool's are servers.
func (s *server) roomPool(policy *value) *spec.Pool {
	room := &spec.Room{Name: policy.get("key").required()}
	room.Free, room.Percent = bufferSize(policy.get("bufferSize"))
	policy.get("maxCapacity").required()
	least, most := policy.get("minCapacity").number(0), policy.get("maxCapacity").number(0)
	level, _ := s.pod.Counts().Level(room.Name)
	if level.Capacity == 0 {
		policy.get("key").refuse("must name a counter or list of the Fleet that has a capacity")
		return &spec.Pool{}
	}
	// As in Agones, one server always stays.
	pool := &spec.Pool{Room: room, Min: max(1, divideUp(least, level.Capacity)), Max: max(1, most/level.Capacity)}
	pool.Min = min(pool.Min, pool.Max)
	policy.note("becomes a pool of %d to %d servers, since each has a capacity of %d", pool.Min, pool.Max, level.Capacity)
	return pool
}

// bufferSize gives a number, or else a percentage. Agones' is a share of the whole, and a pool's is a share of what is in use.
func bufferSize(field *value) (number, percentOfUsed int) {
	field.required()
	number, isPercent := field.numberOrPercent(0)
	switch {
	case !isPercent:
		return number, 0
	case number == 100:
		field.refuse("must be below 100%%")
		return 0, 0
	}
	percentOfUsed = divideUp(100*number, 100-number)
	field.note("becomes %d%% of what is in use, which is %d%% of the whole", percentOfUsed, number)
	return 0, percentOfUsed
}

func divideUp(a, b int) int { return a/b + min(a%b, 1) }
