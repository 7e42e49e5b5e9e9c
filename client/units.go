package client

import (
	"context"

	"github.com/zero/zero/schemas/api"
)

// WithLabels narrows a list to those that have all of some labels.
func (t Target) WithLabels(labels map[string]string) Target {
	for name, value := range labels {
		t = t.With("label", name+"="+value)
	}
	return t
}

// SetTTL has a keyed unit expire some seconds from now, or with 0, never.
func (c *Client) SetTTL(ctx context.Context, namespace, workload, key string, seconds int) (api.Unit, error) {
	return Call(ctx, c, api.UpdateUnit, At(namespace, workload, key), api.UnitChange{TTLSeconds: &seconds})
}
