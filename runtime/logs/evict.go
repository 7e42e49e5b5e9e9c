package logs

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/zero/zero/schemas/api"
)

const (
	// History may take a twentieth of the disk, and no more than maxShareBytes.
	shareDivisor  = 20
	maxShareBytes = 10 << 30
	// maxPods bounds the agent's memory and a reader's cursors: each pod counts as at least this part of the share.
	maxPods = 20_000
	// maxEvictedUnits bounds the keys that an evicted pod remembers.
	maxEvictedUnits = 256
)

type diskSpace struct{ total, free int64 }

// share gives up to nine tenths of history's room to pods, images and volumes when the disk fills.
func (d diskSpace) share(used int64) int64 {
	most := min(d.total/shareDivisor, maxShareBytes)
	return min(most, max(most/10, (d.free+used)/2))
}

// prune removes what has expired, and then evicts from the largest workload of the largest namespace until the rest fits the share.
func (h *History) prune(now time.Time, disk diskSpace) {
	h.mu.Lock()
	all, unsaved := maps.Clone(h.pods), slices.Collect(maps.Values(h.unsaved))
	h.mu.Unlock()
	for _, p := range unsaved {
		h.save(p)
	}
	var used int64
	for _, pods := range all {
		for _, p := range pods {
			if now.Sub(p.WithdrawnAt) >= api.KeepLogsFor {
				h.remove(p)
			} else {
				used += p.Bytes
			}
		}
	}
	share := disk.share(used)
	usage := newUsage(share / maxPods)
	for owner := range all {
		for _, p := range h.Of(owner) {
			usage.add(p, +1)
		}
	}
	for usage.total > share {
		h.evict(usage.largest(), usage, usage.total-share)
	}
}

// usage adds up what pods take.
type usage struct {
	leastBytes, total int64
	namespaces        map[string]int64
	workloads         map[Owner]int64
}

func newUsage(leastBytes int64) *usage {
	return &usage{leastBytes: leastBytes, namespaces: map[string]int64{}, workloads: map[Owner]int64{}}
}

func (u *usage) add(p *Pod, sign int64) {
	size := sign * max(p.Bytes, u.leastBytes)
	u.total += size
	u.namespaces[p.NamespaceID] += size
	u.workloads[p.Owner] += size
}

func (u *usage) largest() (largest Owner) {
	for owner, size := range u.workloads {
		if cmp.Or(cmp.Compare(u.namespaces[owner.NamespaceID], u.namespaces[largest.NamespaceID]),
			cmp.Compare(size, u.workloads[largest])) > 0 {
			largest = owner
		}
	}
	return largest
}

// evict takes one step towards freeing some bytes from a workload's oldest pod. The pod's last lines go last, and then the pod stays
// without logs, in place of the one evicted before it, so that readers can be told.
func (h *History) evict(owner Owner, usage *usage, excess int64) {
	pods := h.Of(owner)
	var earlier *Pod
	if pods[0].evicted() {
		earlier, pods = pods[0], pods[1:]
	}
	if len(pods) == 0 {
		usage.add(earlier, -1)
		h.remove(earlier)
		return
	}
	old, changed := pods[0], new(*pods[0])
	if changed.Bytes > usage.leastBytes && changed.Bytes > excess && dropOldestSegment(changed) {
		changed.Trimmed = true
	} else {
		changed.EvictedUnits = []string{changed.Unit}
		if earlier != nil {
			units := append(slices.DeleteFunc(slices.Clone(earlier.EvictedUnits), func(key string) bool { return key == old.Unit }),
				old.Unit)
			changed.EvictedUnits = units[max(0, len(units)-maxEvictedUnits):]
			usage.add(earlier, -1)
			h.remove(earlier)
		}
		for _, c := range changed.Containers {
			removeLogs(changed.containerDir(c.Name))
		}
		changed.Containers = nil
	}
	changed.measure()
	usage.add(old, -1)
	usage.add(changed, +1)
	h.replace(old, changed)
	h.save(changed)
}

// dropOldestSegment takes from the container that has the most, and reports false if each has only one.
func dropOldestSegment(p *Pod) bool {
	var dir string
	var most []segment
	for _, c := range p.Containers {
		if segments := listSegments(p.containerDir(c.Name)); len(segments) > len(most) {
			dir, most = p.containerDir(c.Name), segments
		}
	}
	if len(most) < 2 {
		return false
	}
	most[0].remove(dir)
	return len(listSegments(dir)) < len(most)
}
