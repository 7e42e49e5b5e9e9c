package cli

import (
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/spf13/cobra"

	"github.com/zero/zero/client"
	"github.com/zero/zero/schemas/api"
)

// meter counts the bytes that pass through it.
type meter struct {
	io.Reader
	bytes atomic.Int64
}

func (m *meter) Read(buffer []byte) (int, error) {
	n, err := m.Reader.Read(buffer)
	m.bytes.Add(int64(n))
	return n, err
}

// metered does a transfer, and says each second how far it has come.
func (a *app) metered(m *meter, what string, transfer func() error) error {
	defer a.notes.endProgress()
	done := make(chan error, 1)
	go func() { done <- transfer() }()
	for {
		select {
		case err := <-done:
			return err
		case <-time.After(time.Second):
			a.progress(fmt.Sprintf("%s: %s so far", what, byteSize(m.bytes.Load())))
		}
	}
}

// download copies a route's answer. The advice follows the error of one that breaks off.
func (a *app) download(ctx context.Context, route api.Endpoint, target client.Target, to io.Writer, noun,
	advice string) (size int64, err error) {
	counted := &meter{}
	err = a.metered(counted, "Copying the "+noun, func() error {
		body, err := a.control.Open(ctx, route, target, nil)
		if err != nil {
			return err
		}
		defer body.Close()
		counted.Reader = body
		if _, err := io.Copy(to, counted); err != nil {
			return fmt.Errorf("the %s was cut short: %w; see %s", noun, err, advice)
		}
		return nil
	})
	return counted.bytes.Load(), err
}

// writeOutput writes to standard output, or a whole file.
func (a *app) writeOutput(path, noun string, write func(io.Writer) error) error {
	switch {
	case path != standardInput:
		return writeWhole(path, write)
	case a.out.terminal:
		return fmt.Errorf("standard output is a terminal; pipe the %s on, or name a file", noun)
	}
	return write(os.Stdout)
}

// exported is what export prints under --json.
type exported struct {
	Volume    string `json:"volume"`
	File      string `json:"file"`
	SizeBytes int64  `json:"size_bytes"`
}

func (a *app) volumeExport() *cobra.Command {
	var snapshot string
	cmd := a.namespaced(&cobra.Command{
		Use:   "export VOLUME FILE",
		Short: "Write a volume's files, as they were at one instant, to a tar archive",
		Long:  "Write a volume's files, as they were at one instant, to a tar archive. A FILE of - is standard output.",
		Example: `  zero volume export db.0.data db.tar
  zero volume export db.0.data - --snapshot before-upgrade | gzip > db.tar.gz`,
		ValidArgsFunction: a.volumeThenFile,
	}, func(ctx context.Context, args []string) error {
		var size int64
		err := a.writeOutput(args[1], "archive", func(to io.Writer) (err error) {
			size, err = a.download(ctx, api.ExportVolume.Endpoint, a.at(args[0]).With("snapshot", snapshot), to, "export",
				a.hint("volume", "history", args[0]))
			return err
		})
		if err != nil || args[1] == standardInput {
			return err
		}
		a.result(exported{args[0], args[1], size}, "Exported %s to %s (%s).", args[0], args[1], byteSize(size))
		return nil
	})
	cmd.Flags().StringVar(&snapshot, "snapshot", "", "export the snapshot with this `NAME`")
	a.completeFlag(cmd, "snapshot", a.snapshotNames)
	return cmd
}

// writeWhole makes a file, for its owner alone, that takes its name only once it is whole and on the disk.
func writeWhole(path string, write func(io.Writer) error) error {
	if info, err := os.Lstat(path); err == nil && !info.Mode().IsRegular() {
		return fmt.Errorf("%s is not a plain file; name one, or use - and redirect the output", path)
	}
	file, err := os.CreateTemp(filepath.Dir(path), "."+filepath.Base(path)+".")
	if err != nil {
		return err
	}
	defer os.Remove(file.Name())
	defer file.Close()
	if err := write(file); err != nil {
		return err
	}
	if err := file.Sync(); err != nil {
		return err
	}
	if err := file.Close(); err != nil { // Windows renames no open file
		return err
	}
	if err := os.Rename(file.Name(), path); err != nil {
		return err
	}
	// The volume may be deleted next. Not every directory can be read or synced, and the file is whole regardless.
	if dir, err := os.Open(filepath.Dir(path)); err == nil {
		defer dir.Close()
		_ = dir.Sync()
	}
	return nil
}

func (a *app) volumeThenFile(cmd *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
	if len(args) == 0 {
		return a.offer(cmd, a.volumeNames, args, typed)
	}
	return completeFile(cmd, args[1:], typed)
}

func (a *app) volumeImport() *cobra.Command {
	var confirm string
	var node string
	var sizeMiB int
	cmd := &cobra.Command{
		Use:   "import VOLUME FILE",
		Short: "Make a volume of a tar archive's files, or replace its data with them",
		Long: `Make a volume of a tar archive's files, or replace its data with them. A FILE of - is standard input.
Once the whole archive is on the node its units stop, what the volume held is kept, and they start again.
To move a volume with --node, stop its units before the export. A new volume is used only once it is adopted.`,
		Example: `  zero volume import db.0.data db.tar
  zero volume import db.0.data db.tar --node b --size-mib 2048 --confirm db.0.data`,
		ValidArgsFunction: a.volumeThenFile,
	}
	confirmFlag(cmd, &confirm)
	cmd.Flags().StringVar(&node, "node", "", "the `NAME` of the node that is to hold it (default: the one that does, or the only one)")
	cmd.Flags().IntVar(&sizeMiB, "size-mib", 0, "its size in `MIB` (default: its present size, or the one in its workload's spec)")
	return a.namespaced(cmd, func(ctx context.Context, args []string) error {
		file, err := openArchive(args[1])
		if err != nil {
			return err
		}
		defer file.Close()
		typed, err := a.retype(ctx, confirm, "volume", args[0],
			fmt.Sprintf("This stops each unit that has %s, of any workload, and gives the volume the files of %s.", args[0], args[1]))
		if err != nil {
			return err
		}
		target := a.at(args[0]).With("confirm", typed).With("node", node)
		if cmd.Flags().Changed("size-mib") {
			target = target.With("size_mib", strconv.Itoa(sizeMiB))
		}
		var started api.Operation
		archive := &meter{Reader: file}
		err = a.metered(archive, "Importing "+args[0], func() (err error) {
			started, err = client.Send[api.Operation](ctx, a.control, api.ImportVolume.Endpoint, target, archive)
			return err
		})
		return a.awaitOperation(ctx, args[0], started, err)
	})
}
