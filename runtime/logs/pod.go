package logs

import (
	"os"
	"path/filepath"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/zero/zero/internal/fsutil"
	"github.com/zero/zero/internal/loop"
	"github.com/zero/zero/internal/stored"
)

// podFile is in the directory of a pod that control has withdrawn. Until then the journal has all that it says.
const podFile = "pod.json"

// migrations has the formats of a pod's directory. Format 1 also covers the segments of the first release.
var migrations = stored.Migrations{}

// Owner is the workload that a log belongs to. Ids tell it from an earlier or later one of the same names.
type Owner struct {
	NamespaceID string `json:"namespace_id"`
	WorkloadID  string `json:"workload_id"`
	Workload    string `json:"workload"`
	// Access sets the workload's access log apart from its pods' logs.
	Access bool `json:"access,omitzero"`
}

// Pod describes one pod's logs. It is never changed once it is shared.
type Pod struct {
	Format int `json:"format"`
	// Dir has a directory for each container.
	Dir string `json:"-"`
	Owner
	ID   string `json:"pod"`
	Unit string `json:"unit"`
	// Main is the container that is read by default.
	Main       string      `json:"main"`
	Containers []Container `json:"containers"`
	// Ended means that nothing more is written.
	Ended bool `json:"ended"`

	// The rest is set by History.

	// FirstAt is the time of its first record, and WithdrawnAt is when it became history.
	FirstAt     time.Time `json:"first_at,omitzero"`
	WithdrawnAt time.Time `json:"withdrawn_at,omitzero"`
	// Bytes is the disk space that it takes.
	Bytes int64 `json:"bytes"`
	// Trimmed means that segments have been evicted.
	Trimmed bool `json:"trimmed,omitzero"`
	// EvictedUnits is set once all of them have. It then stands for its workload's earlier pods too, and lists their units.
	EvictedUnits []string `json:"evicted_units,omitzero"`
}

// Container is a container that may have a log.
type Container struct {
	Name string `json:"name"`
	// LastRun is zero until a run has ended, and after a reboot. Of an ended pod, all of the log then counts as one run.
	LastRun Run `json:"last_run,omitzero"`
}

// Run is the time in which one run of a container wrote.
type Run struct {
	From  time.Time `json:"from"`
	Until time.Time `json:"until"`
}

func (p *Pod) evicted() bool { return len(p.EvictedUnits) > 0 }

func (p *Pod) containerDir(name string) string { return filepath.Join(p.Dir, name) }

// save is not synced: the logs themselves are not, and a directory without this file is removed.
func (p *Pod) save() error {
	data, err := json.Marshal(p)
	if err != nil {
		return err
	}
	return fsutil.Write(filepath.Join(p.Dir, podFile), data, 0o600)
}

func loadPod(dir string) (*Pod, error) {
	p, err := stored.ReadJSON[Pod](filepath.Join(dir, podFile), migrations)
	if err == nil {
		p.Format, p.Dir = migrations.Format(), dir
	}
	return p, err
}

// measure finds which containers have logs, when those begin, and what they take.
func (p *Pod) measure() {
	const directoryBytes = 4 << 10 // also about what pod.json takes
	all := p.Containers
	p.Containers, p.Bytes = nil, 2*directoryBytes
	for _, c := range all {
		dir := p.containerDir(c.Name)
		files, err := os.ReadDir(dir)
		if err != nil {
			continue
		}
		p.Containers, p.Bytes = append(p.Containers, c), p.Bytes+directoryBytes
		for _, file := range files {
			if info, err := file.Info(); err == nil {
				p.Bytes += (info.Size() + directoryBytes - 1) / directoryBytes * directoryBytes
			}
		}
		if r, err := NewReader(dir, -1); err == nil {
			first, _ := r.Next() // an empty log has no time
			p.FirstAt = loop.Earliest(p.FirstAt, first.Time)
			r.Close()
		}
	}
}
