package spec

import (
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
