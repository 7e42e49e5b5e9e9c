package commands

import (
	"context"
	"log/slog"
	"os"
	"path/filepath"
	"slices"

	"github.com/go-json-experiment/json"

	"github.com/zero/zero/internal/fsutil"
	"github.com/zero/zero/internal/stored"
	"github.com/zero/zero/runtime/helper"
	"github.com/zero/zero/schemas/api"
)

var recordMigrations = stored.Migrations{}

const recordSuffix = ".command"

// record is what a new agent needs of a background command. It has none of the command's variables.
type record struct {
	Format int               `json:"format"`
	Status api.CommandStatus `json:"status"`
	Helper address           `json:"helper"`
	Mark   uint64            `json:"mark"`
	// Timeout is in seconds.
	Timeout int `json:"timeout,omitzero"`
	// OOMKills is the container's count when the command started.
	OOMKills  int  `json:"oom_kills,omitzero"`
	InputOpen bool `json:"input_open,omitzero"`
}

func (c *Command) recordFile() string {
	return filepath.Join(c.pod.config.Dir, c.record.Status.ID+recordSuffix)
}

// saveRecord needs the pod's mutex.
func (c *Command) saveRecord() {
	if !c.record.Status.Background {
		return
	}
	saved := c.record
	saved.Format, saved.Helper, saved.Mark = recordMigrations.Format(), c.helper, c.tree.Mark
	data, err := json.Marshal(saved)
	if err == nil {
		err = fsutil.Write(c.recordFile(), data, 0o600)
	}
	if err != nil && !os.IsNotExist(err) { // the folder goes with the pod
		slog.Warn("cannot save a background command, so a new agent will not know it", "file", c.recordFile(), "error", err)
	}
}

func (c *Command) removeRecord() { _ = os.Remove(c.recordFile()) } // what stays goes with the pod

func (p *Pod) adopt() {
	entries, _ := os.ReadDir(p.config.Dir) // most pods have none
	var records []*record
	for _, entry := range entries {
		if filepath.Ext(entry.Name()) != recordSuffix {
			continue
		}
		saved, err := stored.ReadJSON[record](filepath.Join(p.config.Dir, entry.Name()), recordMigrations)
		if err != nil {
			slog.Warn("cannot take up a background command", "error", err)
			continue
		}
		records = append(records, saved)
	}
	slices.SortFunc(records, func(a, b *record) int { return a.Status.StartedAt.Compare(b.Status.StartedAt) })
	for _, saved := range records {
		c := &Command{pod: p, helper: saved.Helper, tree: helper.Tree{Session: saved.Status.PID, Mark: saved.Mark}, record: *saved}
		if saved.Status.ExitCode == nil {
			p.add(c, c.watchAgain)
			continue
		}
		c.release, c.ended = func() {}, make(chan struct{})
		close(c.ended)
		p.mutex.Lock()
		p.commands = append(p.commands, c)
		p.mutex.Unlock()
	}
}

func (c *Command) watchAgain(ctx context.Context) {
	conn, _, err := c.openAttached(ctx, helper.Attach{NoOutput: true})
	if err == nil {
		c.watch(ctx, conn, input{})
	} else if ctx.Err() == nil {
		c.tree.Session = 0 // its process id may be another's by now
		c.finish(nil)
	}
}
