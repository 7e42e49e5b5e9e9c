package images

import (
	"cmp"
	"math"
	"slices"
	"time"

	"github.com/zero/zero/schemas/spec"
)

// dockerHealthCheck is a HEALTHCHECK as Docker stores it. Times are in nanoseconds, and 0 stands for Docker's default.
type dockerHealthCheck struct {
	Test                           []string
	Interval, Timeout, StartPeriod int64
	Retries                        int
}

// healthCheck gives an image's HEALTHCHECK within the bounds of a probe, or nil if it has none that can run.
func healthCheck(config processConfig) *spec.HealthCheck {
	const maxArguments, defaultSeconds, defaultRetries = 1024, 30, 3
	written, err := decode[dockerHealthCheck]("its HEALTHCHECK", config.Healthcheck)
	if err != nil || len(written.Test) < 2 {
		return nil
	}
	command := written.Test[1:]
	switch written.Test[0] {
	case "CMD":
	case "CMD-SHELL":
		shell, err := decode[[]string]("its SHELL", config.Shell)
		if err != nil || len(shell) == 0 {
			shell = []string{"/bin/sh", "-c"}
		}
		command = slices.Concat(shell, command)
	default:
		return nil
	}
	if len(command) > maxArguments {
		return nil
	}
	return &spec.HealthCheck{
		Command:          command,
		PeriodSeconds:    min(cmp.Or(wholeSeconds(written.Interval), defaultSeconds), 86400),
		TimeoutSeconds:   min(cmp.Or(wholeSeconds(written.Timeout), defaultSeconds), 3600),
		FailureThreshold: min(cmp.Or(max(written.Retries, 0), defaultRetries), 10000),
		StartSeconds:     min(wholeSeconds(written.StartPeriod), 86400),
	}
}

// wholeSeconds rounds up, and gives 0 for a time that is not positive.
func wholeSeconds(nanoseconds int64) int {
	return int(math.Ceil(time.Duration(max(nanoseconds, 0)).Seconds()))
}
