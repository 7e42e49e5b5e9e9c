package compose

import (
	"cmp"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/compose-spec/compose-go/v2/types"

	"github.com/zero/zero/schemas/spec"
	"github.com/zero/zero/schemas/strict"
)

// process converts what a container runs, and how.
func (c *converter) process(s *service) {
	container := s.container
	container.Image, container.User, container.WorkingDir = s.Image, s.User, s.WorkingDir
	if s.Build != nil {
		container.Image = cmp.Or(s.Image, strings.ToLower(c.project.Name+"-"+s.Name))
		c.note(s.key("build"), "Zero builds nothing; run `docker compose build`, then `docker save %s | zero image push -`",
			container.Image)
	}
	switch clears := s.Entrypoint != nil && strings.Join(s.Entrypoint, "") == ""; {
	case clears && len(s.Command) == 0:
		c.refuse(s.key("entrypoint"), "is empty, and no command is given; name the program in command")
	case clears:
		container.Command = s.Command
	default:
		container.Command, container.Args = s.Entrypoint, s.Command
	}
	container.Reaper = s.Init != nil && *s.Init
	container.Stop.Signal = signalName(s.StopSignal)
	if s.StopGracePeriod != nil {
		container.Stop.TimeoutSeconds = new(seconds(s.StopGracePeriod, 0))
	}
	c.security(s)
}

// signalName reads a signal as Docker does: by its number, or by its name in any case, with or without SIG.
func signalName(text string) string {
	if number, err := strconv.Atoi(text); err == nil || text == "" {
		return cmp.Or(spec.SignalName(number), text)
	}
	return "SIG" + strings.TrimPrefix(strings.ToUpper(text), "SIG")
}

// seconds rounds up.
func seconds(duration *types.Duration, unset int) int {
	if duration == nil || *duration <= 0 {
		return unset
	}
	return int(math.Ceil(time.Duration(*duration).Seconds()))
}

func (c *converter) security(s *service) {
	s.container.AllowSetuid = true
	for i, option := range s.SecurityOpt {
		key := strict.Index(s.key("security_opt"), i)
		switch name, value, _ := strings.Cut(strings.Replace(option, ":", "=", 1), "="); name {
		case "no-new-privileges":
			s.container.AllowSetuid = value == "false"
		case "label":
			c.note(key, "has no effect here: pods have no SELinux labels")
		default:
			c.refuse(key, "every container has Zero's seccomp and AppArmor profiles, which are like Docker's defaults; remove it")
		}
	}
	for _, name := range sortedKeys(s.Sysctls) {
		key := strict.Key(s.key("sysctls"), name)
		switch {
		case name == "net.ipv4.ip_unprivileged_port_start", name == "net.ipv4.ping_group_range":
			c.note(key, "has no effect here: any user may bind a low port, and ping")
		case strings.HasPrefix(name, "net.ipv6."):
			c.note(key, "has no effect here: pods have IPv4 only")
		case name == "net.core.somaxconn":
			c.note(key, "has no effect here: a pod has the kernel's default of 4096")
		default:
			c.refuse(key, "a pod has the kernel's defaults, and cannot change them; remove it if the program can do without")
		}
	}
}

func (c *converter) healthCheck(s *service) {
	const dockerSeconds, dockerRetries = 30, 3
	check, key := cmp.Or(s.HealthCheck, &types.HealthCheckConfig{}), s.key("healthcheck")
	switch {
	case check.Disable || len(check.Test) > 0 && check.Test[0] == "NONE":
		s.pod.DefaultReadiness = spec.ReadinessNone
		return
	case len(check.Test) == 0:
		if s.HealthCheck != nil {
			c.note(key, "has no effect here without a test: the image's HEALTHCHECK keeps its own timing")
		}
		isNeeded := slices.ContainsFunc(c.services, func(other *service) bool { return other.DependsOn[s.Name].Condition != "" })
		if s.pod.FirstTCPPort() == 0 && !isNeeded && s.workload.Kind != spec.Job {
			s.pod.DefaultReadiness = spec.ReadinessNone // a worker often shares an image whose HEALTHCHECK is its web server's
		}
		if s.pod.FirstTCPPort() != 0 {
			c.note(strict.Key("services", s.Name),
				"gets traffic once its image's HEALTHCHECK passes, or else once its first TCP port accepts")
		}
		return
	}
	command := check.Test[1:]
	if check.Test[0] == "CMD-SHELL" {
		command = append([]string{"/bin/sh", "-c"}, command...)
	}
	s.container.Readiness = &spec.Probe{
		Exec:          &spec.ExecProbe{Command: command},
		PeriodSeconds: seconds(check.Interval, dockerSeconds), TimeoutSeconds: seconds(check.Timeout, dockerSeconds),
		StartSeconds: seconds(check.StartPeriod, 0),
	}
	if check.Retries != nil && *check.Retries != dockerRetries {
		s.container.Readiness.FailureThreshold = int(*check.Retries)
	}
	c.note(key, "becomes the readiness probe: while it fails, the service gets no traffic")

	const stallSeconds = 300
	if start := s.container.Readiness.StartSeconds; start >= stallSeconds && s.workload.Kind != spec.Job {
		s.workload.Settings.Rollout = &spec.Rollout{StallSeconds: start + stallSeconds}
	}
}
