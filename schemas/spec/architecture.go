package spec

import "slices"

// ImageConfig is how the image for one architecture runs.
type ImageConfig struct {
	// Command is its entry point.
	Command []string `json:"command"`
	// Args is its default arguments.
	Args []string `json:"args"`
	// User is its user, or 0.
	User string `json:"user"`
	// WorkingDir is its working directory, or /.
	WorkingDir string `json:"working_dir"`
	// StopSignal is its stop signal, or SIGTERM.
	StopSignal string `json:"stop_signal"`
	// HealthCheck is its HEALTHCHECK.
	HealthCheck *HealthCheck `json:"health_check,omitzero"`
}

// With gives a copy that has a configuration in place of its own.
func (r Resolved) With(config ImageConfig) *Resolved {
	r.Command, r.Args, r.User, r.WorkingDir = config.Command, config.Args, config.User, config.WorkingDir
	r.StopSignal, r.HealthCheck = config.StopSignal, config.HealthCheck
	return &r
}

// ForArchitecture gives a planned pod as it runs on a node of an architecture.
func (p *Pod) ForArchitecture(architecture string) Pod {
	own := *p
	own.Containers = slices.Clone(p.Containers)
	for i, c := range own.Containers {
		if config, differs := c.Resolved.ByArchitecture[architecture]; differs {
			own.Containers[i].Resolved = c.Resolved.With(config)
		}
	}
	return own
}
