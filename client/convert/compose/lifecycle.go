package compose

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	"github.com/compose-spec/compose-go/v2/types"

	"github.com/zero/zero/schemas/spec"
	"github.com/zero/zero/schemas/strict"
)

// lifecycle converts when a service starts, how many of it run, and whether it starts again.
func (c *converter) lifecycle(s *service) {
	settings := &s.workload.Settings
	for _, name := range sortedKeys(s.DependsOn) {
		if dependency := c.service(name); dependency != nil {
			settings.After = append(settings.After, dependency.workload.Name)
			if s.DependsOn[name].Condition == types.ServiceConditionStarted {
				c.note(s.key("depends_on"), "becomes settings.after, which waits until the others are ready, and not only started")
			}
		}
	}
	policy, attempts, key := restartPolicy(s)
	if policy == "" {
		c.refuse(key, "is no restart policy; use no, always, unless-stopped or on-failure")
	}
	if c.isAwaited(s) {
		c.job(s, policy, attempts, key)
		return
	}
	if scale := s.GetScale(); scale != 1 {
		settings.Replicas = &scale
	}
	if policy != spec.RestartAlways {
		s.pod.Restart = policy
	}
	switch {
	case attempts > 0:
		c.note(key, "its count has no effect here: a service that fails is started again without limit, at most a minute apart")
	case key == "":
		c.note(strict.Key("services", s.Name),
			"has no restart policy, so it stays down once it exits; remove `restart: never` to change that")
	}
}

// isAwaited reports whether another service waits for this one to complete.
func (c *converter) isAwaited(s *service) bool {
	return slices.ContainsFunc(c.services, func(other *service) bool {
		return other.DependsOn[s.Name].Condition == types.ServiceConditionCompletedSuccessfully
	})
}

func (c *converter) job(s *service, policy spec.RestartPolicy, attempts int, key string) {
	const maxRetries = 1000
	s.workload.Kind = spec.Job
	c.note(strict.Key("services", s.Name), "becomes a job, since another service waits for it to complete; it runs when its spec changes")
	if policy != spec.RestartNever {
		s.workload.Settings.Retries = new(min(cmp.Or(attempts, maxRetries), maxRetries))
	}
	if policy == spec.RestartAlways {
		c.note(key, "applies only to failures: a job that has succeeded does not run again")
	}
	if s.GetScale() != 1 {
		c.refuse(s.key("scale"), "a service that others wait for becomes a job, which runs once; leave its scale and replicas at 1")
	}
}

// restartPolicy also gives the key that sets the policy, if one does. The policy is empty if that key's value is unknown.
func restartPolicy(s *service) (policy spec.RestartPolicy, attempts int, key string) {
	name, count, _ := strings.Cut(s.Restart, ":")
	attempts, _ = strconv.Atoi(count)
	if s.Restart != "" {
		key = s.key("restart")
	}
	if s.Deploy != nil && s.Deploy.RestartPolicy != nil {
		name, attempts, key = cmp.Or(s.Deploy.RestartPolicy.Condition, "any"), 0, s.key("deploy.restart_policy")
		if most := s.Deploy.RestartPolicy.MaxAttempts; most != nil {
			attempts = int(*most)
		}
	}
	switch name {
	case "", types.RestartPolicyNo, "none":
		return spec.RestartNever, 0, key
	case types.RestartPolicyAlways, types.RestartPolicyUnlessStopped, "any":
		return spec.RestartAlways, attempts, key
	case types.RestartPolicyOnFailure:
		return spec.RestartOnFailure, attempts, key
	}
	return "", 0, key
}
