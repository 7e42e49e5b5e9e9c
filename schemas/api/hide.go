package api

import (
	"slices"
)

// HideLogs leaves out the lines that a unit's containers have logged, and a run's own arguments and variables.
// It changes nothing that copies of the unit share.
func (u *Unit) HideLogs() {
	u.LastOutput = ""
	if u.Run != nil {
		u.Run = new(*u.Run)
		u.Run.Override = nil
	}
	u.Containers = slices.Clone(u.Containers)
	for i, container := range u.Containers {
		if container.LastExit != nil {
			exit := *container.LastExit
			exit.Log, u.Containers[i].LastExit = nil, &exit
		}
	}
}
