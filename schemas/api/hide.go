package api

import (
	"slices"
)

// HideLogs leaves out the lines that a unit's containers have logged, and its own arguments and variables.
// It changes nothing that copies of the unit share.
func (u *Unit) HideLogs() {
	u.LastOutput, u.Env = "", nil
	if u.Run != nil {
		u.Run = new(*u.Run)
		u.Run.Override = nil
	}
	u.Containers = slices.Clone(u.Containers)
	for i, container := range u.Containers {
		u.Containers[i].LastExit = container.LastExit.withoutLog()
	}
}

// HideLogs leaves out the lines that a workload's containers have logged.
func (w *Workload) HideLogs() {
	w.Status.LastOutput = ""
	w.Ended = slices.Clone(w.Ended)
	for i, pod := range w.Ended {
		w.Ended[i].Exit = pod.Exit.withoutLog()
	}
}

func (e *Exit) withoutLog() *Exit {
	if e == nil {
		return nil
	}
	exit := *e
	exit.Log = nil
	return &exit
}
