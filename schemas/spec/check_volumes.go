package spec

import (
	"fmt"

	"github.com/zero/zero/schemas/strict"
)

const daemonAdvice = "a daemon runs on every node, and a volume is on one; make it a service, or use scratch"

func (c *checker) volumes(p *Pod) {
	const advice = `only a stateful workload has a volume for each unit; set "stateful": true, or "shared": true for one volume ` +
		"that all units mount, or use scratch for what need not outlive a pod"
	for _, name := range sortedKeys(p.Volumes) {
		field := strict.Key("pod.volumes", name)
		c.name(field, name)
		if c.kind == Daemon {
			c.fault(field, "kind", daemonAdvice)
		} else if !p.Volumes[name].Shared && !c.spec.Stateful {
			c.fault(field, "dependent", advice)
		}
	}
	c.needs("settings.adopt_volumes", c.spec.Settings.AdoptVolumes, `"stateful": true or a shared volume`,
		c.spec.Stateful || p.HasSharedVolume())
}

func (c *checker) volumeMount(field string, mount Mount) {
	c.needs(field+".workload", mount.Workload != "", "volume", mount.Volume != "")
	c.needs(field+".read_only", mount.ReadOnly, "volume", mount.Volume != "")
	switch {
	case mount.Volume == "":
	case mount.Workload == "":
		reference(c, field+".volume", mount.Volume, "pod.volumes", c.spec.Pod.Volumes)
	case mount.Workload == c.spec.Name:
		c.fault(field+".workload", "reference", "is for another workload's volume; remove it to mount one of pod.volumes")
	case c.kind == Daemon:
		c.fault(field+".workload", "kind", daemonAdvice)
	default:
		c.name(field+".volume", mount.Volume)
		c.name(field+".workload", mount.Workload)
	}
}

// CheckMounts lists the mounts of volumes that other workloads do not share. Owner gives one's spec. If it gives nil, absent is
// the fault of naming that workload, or empty for none.
func (s *Spec) CheckMounts(owner func(name string) (_ *Spec, absent string)) []strict.Fault {
	c := checker{spec: s}
	for i := range s.Pod.Containers {
		for m, mount := range s.Pod.Containers[i].Mounts {
			if mount.Workload == "" || mount.Workload == s.Name || mount.Volume == "" {
				continue
			}
			field := strict.Index(strict.Index("pod.containers", i)+".mounts", m)
			switch other, absent := owner(mount.Workload); {
			case other == nil && absent != "":
				c.fault(field+".workload", "reference", absent)
			case other == nil, !reference(&c, field+".volume", mount.Volume, "pod.volumes of "+other.Name, other.Pod.Volumes):
			case !other.Pod.Volumes[mount.Volume].Shared:
				c.fault(field+".volume", "reference", fmt.Sprintf(
					`each unit of %s has its own volume %s; others can mount only one with "shared": true`, other.Name, mount.Volume))
			}
		}
	}
	return c.faults
}
