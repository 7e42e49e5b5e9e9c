package state

import (
	"slices"

	"github.com/zero/zero/control/record"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/link"
	"github.com/zero/zero/schemas/spec"
)

// How much is remembered of the pods that have left a workload. Those that failed count apart, so that no rollout displaces them.
const (
	keptFailedPods = 5
	keptOtherPods  = 3
	keptExitLines  = 5
)

var (
	// EndedPods are by their workload's id, whether they failed, and the time.
	EndedPods = Define[api.EndedPod]("ended_pod")
	// LogNodes are by a namespace's id, a workload's name and a node. They outlive the workload, as its logs do.
	LogNodes = Define[record.LogNode]("log_node")
)

// EndedPodsOf lists the last pods to have left a workload, newest first.
func (v View) EndedPodsOf(w *Workload) (list []api.EndedPod) {
	for _, pod := range EndedPods.From(v, w.ID+"/", "") {
		list = append(list, *pod)
	}
	slices.SortStableFunc(list, func(a, b api.EndedPod) int { return b.EndedAt.Compare(a.EndedAt) })
	return list
}

// LogNodesOf lists the nodes that pods have left lately, of any workload that has had a name.
func (v View) LogNodesOf(namespace *record.Namespace, name string) []*record.LogNode {
	return LogNodes.List(v, Key(namespace.ID, name)+"/")
}

// rememberPod notes where the logs of a pod that leaves its unit are, and how it ended.
func (tx *Tx) rememberPod(u *UnitRow, pod *record.Pod) {
	w := Workloads.Get(tx, u.WorkloadKey)
	LogNodes.Put(tx, Key(Namespaces.Get(tx, w.Namespace).ID, w.Name)+"/"+pod.Node,
		&record.LogNode{WorkloadID: w.ID, Node: pod.Node, LeftAt: tx.Now.UTC()})
	if !pod.Ended() || w.Deleting {
		return
	}
	ended, prefix, kept := describeEnd(u.Key, pod), w.ID+"/other/", keptOtherPods
	if ended.Failed {
		prefix, kept = w.ID+"/failed/", keptFailedPods
	}
	EndedPods.Put(tx, prefix+NumberKey(pod.EndedAt.UnixMicro())+"/"+pod.ID, ended)
	tx.trimEndedPods(prefix, kept)
}

func (tx *Tx) trimEndedPods(prefix string, kept int) {
	for EndedPods.Count(tx, prefix) > kept {
		oldest, _ := EndedPods.First(tx, prefix, "")
		EndedPods.Delete(tx, prefix+oldest)
	}
}

func describeEnd(unit string, pod *record.Pod) *api.EndedPod {
	end := pod.End
	ended := &api.EndedPod{Unit: unit, Pod: pod.ID, Node: pod.Node, Revision: pod.Revision, EndedAt: pod.EndedAt.UTC(), Reason: end.Reason}
	blamed := slices.IndexFunc(end.Containers, func(c api.Container) bool { return crashed(c, end) })
	ended.Failed = blamed >= 0 || end.Phase == link.Failed
	if blamed < 0 {
		blamed = slices.IndexFunc(end.Containers, func(c api.Container) bool { return c.Role == spec.Main && c.LastExit != nil })
	}
	if blamed >= 0 {
		exit := *end.Containers[blamed].LastExit
		exit.Log = exit.Log[max(0, len(exit.Log)-keptExitLines):]
		ended.Container, ended.Exit = end.Containers[blamed].Name, &exit
	}
	return ended
}

// crashed tells a container's own failure from the signal with which its pod was stopped.
func crashed(c api.Container, end *link.PodStatus) bool {
	switch exit := c.LastExit; {
	case exit == nil || exit.Code == 0:
		return false
	case end.Phase == link.Failed && end.ExitCode != nil:
		return exit.Code == *end.ExitCode
	default:
		return !exit.ByStopSignal()
	}
}
