package spec

import (
	"fmt"
	"net/url"
	"slices"
	"strconv"

	"github.com/zero/zero/schemas/strict"
	"github.com/zero/zero/schemas/unit"
)

// Pool keeps units ready for callers to allocate.
type Pool struct {
	// Ready is how many units are kept that are neither allocated nor busy.
	Ready int `json:"ready" jsonschema:"maximum=100000"`
	// Max is how many units the pool may have in all, besides a rollout's surge.
	Max int `json:"max" jsonschema:"minimum=1,maximum=100000"`
}

// Webhook is where a workload's events are delivered.
type Webhook struct {
	// URL is http or https. Its address must be public, unless control's operator has allowed it.
	URL string `json:"url" jsonschema:"maxLength=2048"`
	// Secret names the secret whose current version signs each delivery.
	Secret string `json:"secret" jsonschema:"minLength=1,maxLength=253"`
}

// Principal is a workload's own identity at the API.
type Principal struct {
	// Workloads names those of its namespace whose units it may manage.
	Workloads []string `json:"workloads" jsonschema:"minItems=1,maxItems=64,uniqueItems=true"`
}

// ContractMajor is the major of the unit contract that the pod is served, or 0 if it has no /zaroz.
func (p *Pod) ContractMajor() int {
	switch {
	case p.Policy != nil:
		return p.Policy.ContractVersion
	case p.Principal != nil:
		return unit.Majors[0] // nothing chose one, so a newer major must not change what the pod sees
	}
	return 0
}

func (c *checker) contract(p *Pod) {
	if p.Policy != nil && p.Policy.ContractVersion > 0 && !slices.Contains(unit.Majors, p.Policy.ContractVersion) {
		var served []string
		for _, major := range unit.Majors {
			served = append(served, strconv.Itoa(major))
		}
		c.fault("pod.policy.contract_version", "version", "this release serves contract version "+strict.List(served, "and")+"; use that, or upgrade Zero", served...)
	}
	if p.Principal != nil {
		for i, name := range p.Principal.Workloads {
			c.name(strict.Index("pod.principal.workloads", i), name)
		}
	}
}

func (c *checker) unitSettings(s *Settings) {
	c.onlyFor("settings.pool", s.Pool != nil, Service)
	c.onlyFor("settings.stop_after_idle_seconds", s.StopAfterIdleSeconds != 0, Service)
	switch pool := s.Pool; {
	case pool == nil:
	case s.Replicas != nil:
		c.fault("settings.pool", strict.RuleOneOf, "a service has replicas or a pool, not both; remove one", "replicas", "pool")
	case c.spec.Stateful:
		c.fault("settings.pool", "kind", "a pool's units come and go, so it cannot be stateful; use replicas, or start units by key")
	case pool.Ready > pool.Max && pool.Max > 0:
		c.fault("settings.pool.ready", "range", "cannot be more than max", fmt.Sprintf("from 0 to %d", pool.Max))
	}
	for i, hook := range s.Webhooks {
		field := strict.Index("settings.webhooks", i) + ".url"
		target, err := url.Parse(hook.URL)
		switch {
		case err != nil || target.Scheme != "http" && target.Scheme != "https" || target.Hostname() == "":
			c.fault(field, "url", "must be an http or https URL, such as https://example.com/events")
		case target.User != nil:
			c.fault(field, "url", "a spec is no place for a password; have the receiver check each delivery's signature")
		case slices.ContainsFunc(s.Webhooks[:i], func(other Webhook) bool { return other.URL == hook.URL }):
			c.fault(field, "unique", "another webhook has this URL")
		}
	}
}

// Size is how many units a service's planned settings start with: its replicas, or its pool's ready ones.
func (s *Settings) Size() int {
	if s.Pool != nil {
		return s.Pool.Ready
	}
	return *s.Replicas
}
