package plan

import (
	"fmt"
	"maps"
	"path"
	"slices"

	"github.com/zero/zero/control/state"
	"github.com/zero/zero/schemas/spec"
	"github.com/zero/zero/schemas/strict"
)

// leastSizes gives, by name, the size below which a workload's volumes cannot go.
// A size that is keeping a unit from starting, and that no node has reserved, can still be taken back.
func (p *pinner) leastSizes(workload string, stored *state.Workload) map[string]int {
	least := map[string]int{}
	blocked := func(u *state.Unit) bool {
		return u.Progress.Unplaced.Blocked() || u.Pod.Live() && u.Report.Stuck
	}
	if stored != nil && !slices.ContainsFunc(p.view.UnitsOf(stored), blocked) {
		for name, volume := range stored.Current().Pod.Volumes {
			least[name] = volume.SizeMiB
		}
	}
	for _, v := range p.view.VolumesOf(p.namespace, workload) {
		_, _, name := v.Parts()
		least[name] = max(least[name], v.SizeMiB)
	}
	return least
}

// keepSizes has a rollback leave each volume as large as it is.
func (p *pinner) keepSizes(planned *spec.Spec, stored *state.Workload) {
	least := p.leastSizes(planned.Name, stored)
	for name, volume := range planned.Pod.Volumes {
		volume.SizeMiB = max(volume.SizeMiB, least[name])
		planned.Pod.Volumes[name] = volume
	}
}

// volumes refuses a spec that would shrink a volume or inherit one unasked, and warns of data that it would not keep.
func (p *pinner) volumes(planned *spec.Spec, stored *state.Workload) {
	existing := slices.DeleteFunc(p.view.VolumesOf(p.namespace, planned.Name), func(v *state.Volume) bool { return v.Discarded })
	switch {
	case stored != nil || len(existing) == 0:
	case planned.Settings.AdoptVolumes:
		p.warnings = append(p.warnings, fmt.Sprintf("it adopts %s, with the data there", someVolumes(existing)))
	default:
		p.faults = append(p.faults, strict.Fault{Field: "settings.adopt_volumes", Rule: "required", Allowed: []string{"true"},
			Message: fmt.Sprintf(
				"there is data under this name already, in %s; set this to true in a workload with such volumes to take it over, "+
					"choose another name, or use `zero volume delete`", someVolumes(existing))})
	}
	var current map[string]spec.Volume
	if stored != nil {
		current = stored.Current().Pod.Volumes
	}
	if len(planned.Pod.Volumes) > 0 {
		p.checkSizes(planned, current, p.leastSizes(planned.Name, stored))
		p.checkSharingKept(planned, current, existing)
	}
	p.sharedVolumes(planned, stored)
	if stored != nil {
		p.checkOwnersKept(planned, stored.Current().Pod)
	}
	for _, name := range slices.Sorted(maps.Keys(current)) {
		if _, stays := planned.Pod.Volumes[name]; !stays {
			p.warnings = append(p.warnings, fmt.Sprintf("pod.volumes no longer has %s; its data is kept until `zero volume delete`", name))
		}
	}
	for i := range planned.Pod.Containers {
		p.warnOfUnmounted(&planned.Pod.Containers[i])
	}
}

func (p *pinner) checkSizes(planned *spec.Spec, current map[string]spec.Volume, least map[string]int) {
	for _, name := range slices.Sorted(maps.Keys(planned.Pod.Volumes)) {
		// An import may have made one unit's volume larger than the spec says, which is no reason to refuse the same spec.
		if volume := planned.Pod.Volumes[name]; volume.SizeMiB < least[name] && volume != current[name] {
			allowed := fmt.Sprintf("at least %d", least[name])
			p.faults = append(p.faults,
				strict.Fault{Field: strict.Key("pod.volumes", name) + ".size_mib", Rule: "range", Allowed: []string{allowed},
					Message: fmt.Sprintf("a volume can only grow, so this must be %s; for a smaller one, "+
						"export the data and import it under another name", allowed)})
		}
		mounts := func(c spec.Container) bool {
			return slices.ContainsFunc(c.Mounts, func(m spec.Mount) bool { return m.VolumeName() == name })
		}
		used := slices.ContainsFunc(planned.Pod.Containers, mounts) || planned.Pod.RootContainer(name) != nil
		if !used && !planned.Pod.Volumes[name].Shared {
			p.warnings = append(p.warnings, fmt.Sprintf("no container mounts the volume %s, so nothing is written to it", name))
		}
	}
}

func (p *pinner) warnOfUnmounted(c *spec.Container) {
	if !isResolved(c) {
		return
	}
	for _, declared := range c.Resolved.Volumes {
		declared = path.Clean("/" + declared)
		if !isMounted(c, declared) {
			p.warnings = append(p.warnings, fmt.Sprintf(
				"the image of the container %s declares a VOLUME at %.200q, and nothing is mounted there: "+
					"what it writes there is lost whenever it restarts; mount a volume, or scratch",
				c.Name, declared))
		}
	}
}

func someVolumes(volumes []*state.Volume) string {
	if len(volumes) == 1 {
		return "the volume " + volumes[0].Name
	}
	return fmt.Sprintf("%d volumes, %s to %s", len(volumes), volumes[0].Name, volumes[len(volumes)-1].Name)
}
