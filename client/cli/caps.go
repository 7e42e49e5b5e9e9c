package cli

import (
	"cmp"
	"context"
	"errors"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/zero/zero/client"
	"github.com/zero/zero/client/wording"
	"github.com/zero/zero/schemas/api"
)

func (a *app) namespaceSet() *cobra.Command {
	memory, disk, units := capFlag{field: "memory_mib", size: true}, capFlag{field: "disk_mib", size: true}, capFlag{field: "units"}
	cmd := &cobra.Command{
		Use:   "set NAME",
		Short: "Cap a namespace's memory, disk and running units",
		Example: `  zero namespace set games --memory 16GiB --disk 500GiB --units 100
  zero namespace set games --units none`,
		ValidArgsFunction: a.complete(a.namespaceNames),
	}
	cmd.Flags().Var(&memory, "memory", "the most that its pods' limits.memory_mib may add up to, such as 16GiB, or none")
	cmd.Flags().Var(&disk, "disk", "the most that its volumes, snapshots, images and pods may take, such as 500GiB, or none")
	cmd.Flags().Var(&units, "units", "the most units that may have a pod at a time, or none")
	return a.online(cmd, func(ctx context.Context, args []string) error {
		if memory.text+disk.text+units.text == "" {
			return usageError(cmd, "give --memory, --disk or --units")
		}
		change := api.CapsChange{Caps: api.Caps{MemoryMiB: memory.limit, DiskMiB: disk.limit, Units: units.limit}}
		for _, flag := range []capFlag{memory, disk, units} {
			if flag.text == noCap {
				change.Remove = append(change.Remove, flag.field)
			}
		}
		n, err := client.Call(ctx, a.control, api.SetCaps, client.At(args[0]), change)
		if err != nil {
			return err
		}
		a.result(n, "The caps of the namespace %s are now: %s.", n.Name, n.Caps.String())
		above := func(used int, limit *int) bool { return limit != nil && used > *limit }
		if above(n.Use.MemoryMiB, n.Caps.MemoryMiB) || above(n.Use.DiskMiB, n.Caps.DiskMiB) || above(n.Use.Units, n.Caps.Units) {
			a.note(yellow, "Warning: it uses more than that. Nothing is stopped, but a pod that ends may get no successor.")
		}
		return nil
	})
}

const noCap = "none"

// mebibytesIn has the units of a size, largest first.
var mebibytesIn = []struct {
	unit string
	mib  int
}{{"TiB", 1 << 20}, {"GiB", 1 << 10}, {"MiB", 1}}

// capFlag takes a number, a size or none.
type capFlag struct {
	field string
	size  bool
	text  string
	limit *int
}

func (f *capFlag) String() string { return f.text }

func (f *capFlag) Type() string {
	if f.size {
		return "SIZE"
	}
	return "N"
}

func (f *capFlag) Set(text string) error {
	f.text, f.limit = text, nil
	if text == noCap {
		return nil
	}
	digits, scale, advice := text, 1, "write a whole number, or none"
	if f.size && text != "0" {
		digits, advice = "", "write a whole number with MiB, GiB or TiB, such as 16GiB, or none"
		for _, in := range mebibytesIn {
			if number, found := strings.CutSuffix(text, in.unit); found {
				digits, scale = strings.TrimSpace(number), in.mib
			}
		}
	}
	number, err := strconv.ParseUint(digits, 10, 31)
	if err != nil {
		return errors.New(advice)
	}
	f.limit = new(int(number) * scale)
	return nil
}

// ofCap shows a use, with its cap if there is one.
func ofCap(used int, limit *int, show func(int) string) string {
	if limit == nil {
		return show(used)
	}
	return show(used) + " of " + show(*limit)
}

func capSize(mib int) string { return cmp.Or(wording.Mebibytes(mib), "0") }
