package client

import (
	"context"
	"fmt"

	"github.com/zero/zero/client/wording"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/spec"
)

// PlanScale plans a service's stored spec with another number of replicas, or of ready units in its pool.
func (c *Client) PlanScale(ctx context.Context, namespace, name string, replicas int) (api.Plan, error) {
	stored, err := Get(ctx, c, api.GetWorkload, At(namespace, name))
	if err != nil {
		return api.Plan{}, err
	}
	if stored.Spec.Kind != spec.Service {
		return api.Plan{}, fmt.Errorf("%s is a %s, and only a service has replicas", name, wording.KindName(stored.Spec.Kind))
	}
	if stored.Spec.Settings.Autoscale != nil {
		return api.Plan{}, fmt.Errorf("%s scales by itself; change min and max in its settings.autoscale, and apply it", name)
	}
	if pool := stored.Spec.Settings.Pool; pool != nil {
		pool.Ready = replicas
	} else {
		stored.Spec.Settings.Replicas = &replicas
	}
	plan, err := Call(ctx, c, api.PlanWorkload, At(namespace, name), stored.Spec)
	// Otherwise applying it would undo a change made since the spec was read.
	plan.ExpectedRevision, plan.ExpectedSettingsVersion = stored.Revision, stored.SettingsVersion
	return plan, err
}
