package api

import (
	"net/netip"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/zero/zero/schemas/spec"
	"github.com/zero/zero/schemas/unit"
)

// Unit is a stable slot of a workload. It never has two live pods.
type Unit struct {
	ID    string    `json:"id"`
	Key   string    `json:"key"`
	State UnitState `json:"state"`
	// Reason gives the cause and the next step whenever the unit is waiting or has failed.
	Reason string `json:"reason,omitzero"`
	// LastOutput is the last line from the container that Reason blames. Only a caller that may read logs gets it.
	LastOutput string `json:"last_output,omitzero"`
	// Revision is the one that its pod runs, or will run.
	Revision int `json:"revision"`
	// Pod is the id of its present pod.
	Pod  string `json:"pod,omitzero"`
	Node string `json:"node,omitzero"`
	// Address is the pod's own.
	Address    netip.Addr        `json:"address,omitzero"`
	Ports      []Port            `json:"ports"`
	Labels     map[string]string `json:"labels"`
	CreatedAt  time.Time         `json:"created_at"`
	Containers []Container       `json:"containers"`
	// Keyed is set on a unit whose key a caller chose.
	Keyed bool `json:"keyed"`
	// From is the key of the unit whose volumes it began with a copy of.
	From string `json:"from,omitzero"`
	// DeleteVolumes means that its volumes are deleted with it.
	DeleteVolumes bool `json:"delete_volumes,omitzero"`
	// Accepting and Busy are what its process has said.
	Accepting bool `json:"accepting"`
	Busy      bool `json:"busy"`
	// Allocation is set while a caller holds the unit.
	Allocation *unit.Allocation `json:"allocation,omitzero"`
	// UserData is what user-data.json holds. A list leaves it out.
	UserData jsontext.Value `json:"user_data,omitzero"`
	// Version changes with its allocation, and with the labels and user data that callers give it. It is for If-Match, and is also
	// the ETag header. A list leaves it out.
	Version string `json:"version,omitzero"`
	// PublishedLabels names those of its labels that its process has set, rather than a caller.
	PublishedLabels []string `json:"published_labels,omitempty"`
	// Annotations, Counters and Lists are as its node has last reported them.
	Annotations map[string]string       `json:"annotations,omitempty"`
	Counters    map[string]unit.Counter `json:"counters,omitempty"`
	Lists       map[string]unit.List    `json:"lists,omitempty"`
	// DrainDeadline is when a draining unit stops even if it is still busy or allocated.
	DrainDeadline time.Time `json:"drain_deadline,omitzero"`
	// ExpiresAt is when its time to live ends, or has ended, and OnExpiry what becomes of it then.
	ExpiresAt time.Time `json:"expires_at,omitzero"`
	OnExpiry  OnExpiry  `json:"on_expiry,omitzero"`
	// Env has its own variables. A list leaves them out, and only a caller that may read logs gets them.
	Env map[string]string `json:"env,omitempty"`
	// Limits has the limits that it was given in place of the spec's.
	Limits spec.UnitLimits `json:"limits,omitzero"`
	// Main describes the first main container of a keyed unit, for callers that read no spec.
	Main MainContainer `json:"main,omitzero"`
	// Removing means that the unit goes once its pod has stopped.
	Removing bool `json:"removing,omitzero"`
	// Run is set on the units of jobs and cron jobs.
	Run *Run `json:"run,omitzero"`
}

// MainContainer has the limits that are in force for a container.
type MainContainer struct {
	CPU       float64 `json:"cpu"`
	MemoryMiB int     `json:"memory_mib"`
	// DiskMiB is the size of its writable layer, or of the volume that keeps that.
	DiskMiB int `json:"disk_mib"`
	// KeepsRoot means that its files outlast a stop.
	KeepsRoot bool `json:"keeps_root"`
}

// UnitState is where a unit stands.
type UnitState string

// The states of a unit.
const (
	UnitPending   UnitState = "pending"
	UnitStarting  UnitState = "starting"
	UnitReady     UnitState = "ready"
	UnitDraining  UnitState = "draining"
	UnitStopped   UnitState = "stopped"
	UnitSucceeded UnitState = "succeeded"
	UnitFailed    UnitState = "failed"
	UnitLost      UnitState = "lost"
)

// Port is where a unit serves one of its listens.
type Port struct {
	Name     string        `json:"name"`
	Protocol spec.Protocol `json:"protocol"`
	// Host is the node's public address if the port is public, and else the pod's own.
	Host   string `json:"host"`
	Port   int    `json:"port"`
	Public bool   `json:"public,omitzero"`
}

// Run is one run of a job or cron job.
type Run struct {
	// Trigger is apply, manual or schedule.
	Trigger string `json:"trigger"`
	// ScheduledAt is the instant that a cron run stands for.
	ScheduledAt time.Time `json:"scheduled_at,omitzero"`
	// Attempts counts the pods that the run has had.
	Attempts int `json:"attempts"`
	// FinishedAt is set once no more attempts will follow.
	FinishedAt time.Time `json:"finished_at,omitzero"`
	// ExitCode is that of the container that decided the result, where one did.
	ExitCode *int `json:"exit_code,omitzero"`
	// Override is what this run alone was given. Only a caller that may read logs gets it.
	Override *spec.Override `json:"override,omitzero"`
}

// NewRun starts a run, with any arguments and variables of its own.
type NewRun struct {
	spec.Override
}

// Units lists a workload's units, oldest first.
type Units struct {
	Units []Unit `json:"units"`
	// Version is the workload's. Pass it as after to wait for a change.
	Version string `json:"version"`
	// Sequence is that of the last event that the list reflects. Read events after it to follow the list.
	Sequence int `json:"sequence"`
	Page
}

// Container is how one container of a pod is doing.
type Container struct {
	Name string    `json:"name"`
	Role spec.Role `json:"role"`
	// State is waiting, running or exited.
	State     ContainerState `json:"state"`
	Ready     bool           `json:"ready"`
	Restarts  int            `json:"restarts"`
	StartedAt time.Time      `json:"started_at,omitzero"`
	LastExit  *Exit          `json:"last_exit,omitzero"`
	// OOMKills counts its processes that the kernel has killed for memory, in all its runs. It may have gone on without them.
	OOMKills int `json:"oom_kills,omitzero"`
	// LastOOMKill is when its node noticed the last of those.
	LastOOMKill time.Time `json:"last_oom_kill,omitzero"`
	// NextTry is when a container that is backing off starts again.
	NextTry time.Time `json:"next_try,omitzero"`
}

// ContainerState is where a container stands.
type ContainerState string

// The states of a container.
const (
	ContainerWaiting ContainerState = "waiting"
	ContainerRunning ContainerState = "running"
	ContainerExited  ContainerState = "exited"
)

// ExitUnknown is the code of an exit that nothing witnessed.
const ExitUnknown = -1

// Exit is how one run of a container ended.
type Exit struct {
	// Code is the exit code, 128 plus the number of a fatal signal, or -1 when it is not known.
	Code int `json:"code"`
	// Signal is the name of the signal that the code stands for.
	Signal string `json:"signal,omitzero"`
	// OOM is set when the kernel killed a process for passing the memory limit.
	OOM bool      `json:"oom"`
	At  time.Time `json:"at"`
	// Reason says what happened in words.
	Reason string `json:"reason"`
	// Log holds the last lines that the container wrote, or the OCI runtime's error if it could not start.
	// Only a caller that may read logs gets them.
	Log []string `json:"log"`
}

// ByStopSignal reports whether it was by one of the signals that pods are stopped with, and not for memory.
func (e *Exit) ByStopSignal() bool {
	switch e.Signal {
	case "SIGTERM", "SIGKILL", "SIGINT", "SIGQUIT", "SIGHUP":
		return !e.OOM
	}
	return false
}
