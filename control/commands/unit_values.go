package commands

import (
	"cmp"
	"time"

	"github.com/zero/zero/control/record"
	"github.com/zero/zero/control/state"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/spec"
	"github.com/zero/zero/schemas/unit"
)

// nextExpiry gives what a request makes of a unit's expiry.
func nextExpiry(tx *state.Tx, expiry record.Expiry, ttlSeconds *int, action api.OnExpiry) (record.Expiry, error) {
	switch {
	case ttlSeconds == nil:
	case *ttlSeconds == 0:
		expiry.At = time.Time{}
	default:
		expiry.At = tx.Now.Add(time.Duration(*ttlSeconds) * time.Second).UTC()
	}
	expiry.Action = cmp.Or(action, expiry.Action, api.ExpiryStops)
	if !expiry.At.IsZero() {
		return expiry, nil
	}
	if action != "" && ttlSeconds == nil {
		return expiry, api.InvalidField("on_expiry", "dependent", "only applies to a unit with a time to live; give ttl_seconds too")
	}
	return record.Expiry{}, nil
}

// changeExpiry sets, moves or removes the end of a unit's time to live, and reports whether it has changed.
func changeExpiry(tx *state.Tx, u *state.Unit, ttlSeconds *int, action api.OnExpiry) (changed bool, _ error) {
	switch {
	case ttlSeconds == nil && action == "":
		return false, nil
	case !u.Keyed:
		return false, api.Errorf(api.Invalid,
			"only a keyed unit has a time to live, and %s is not one; start a unit under a new key", u.Key)
	case u.Retiring:
		return false, api.Errorf(api.Conflict, "the unit %s is being removed, so its time to live cannot change", u.Key)
	}
	expiry, err := nextExpiry(tx, u.Expiry, ttlSeconds, action)
	if err != nil || expiry == u.Expiry {
		return false, err
	}
	tx.UpdateUnit(u, func(u *record.Unit) {
		u.Expiry = expiry
		if u.Stopped == unit.ReasonExpired && !expiry.Passed(tx.Now) {
			u.Stopped = unit.ReasonStop
		}
	})
	return true, nil
}

// nextValues gives what a request makes of a unit's variables and limits. It checks only what the request names,
// so a unit still starts after a revision that allows less.
func nextValues(w *state.Workload, values spec.UnitValues, env map[string]string, limits *spec.UnitLimits) (spec.UnitValues, error) {
	given := spec.UnitValues{Env: env}
	if env != nil {
		values.Env = env
	}
	if limits != nil {
		values.Limits, given.Limits = *limits, *limits
	}
	if faults := w.Current().Pod.CheckUnitValues(given); len(faults) > 0 {
		return values, api.InvalidDocument(faults)
	}
	return values, nil
}

// changeValues gives a unit the variables and limits for its next pod.
func changeValues(tx *state.Tx, u *state.Unit, env map[string]string, limits *spec.UnitLimits) error {
	values, err := nextValues(u.Workload, u.Values, env, limits)
	switch {
	case err != nil || values.Equal(u.Values):
		return err
	case !u.Keyed:
		return api.Errorf(api.Invalid,
			"only a keyed unit has its own variables and limits, and %s is not one; start a unit under a new key", u.Key)
	case u.Pod.Wanted():
		return api.Errorf(api.Conflict,
			"the unit %s runs with other variables or limits; stop it first, or leave env and limits out", u.Key)
	}
	tx.UpdateUnit(u, func(u *record.Unit) { u.Values = values })
	return nil
}
