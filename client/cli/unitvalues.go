package cli

import (
	"errors"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/spec"
)

// lifetime holds the flags that give a unit a time to live.
type lifetime struct {
	ttl      timeToLive
	onExpiry string
}

func (l *lifetime) flags(cmd *cobra.Command) {
	cmd.Flags().Var(&l.ttl, "ttl", "have the unit expire this long from now, even if it is busy, such as 30m, or never")
	cmd.Flags().StringVar(&l.onExpiry, "on-expiry", "", "the `ACTION` then: stop, or delete the unit with its volumes (default: stop)")
}

func (l *lifetime) read() (*int, api.OnExpiry) { return l.ttl.seconds, api.OnExpiry(l.onExpiry) }

// timeToLive is a flag for a duration, or never, which the API calls 0.
type timeToLive struct{ seconds *int }

func (t *timeToLive) Type() string { return "DURATION" }

func (t *timeToLive) String() string {
	if t.seconds == nil {
		return ""
	}
	return strconv.Itoa(*t.seconds)
}

func (t *timeToLive) Set(text string) error {
	var length duration
	if text != "never" && length.Set(text) != nil {
		return errors.New("write a positive number with a unit, such as 30s, 5m, 12h or 90d, or never")
	}
	t.seconds = new(length.seconds())
	return nil
}

// unitValues holds the flags that give a unit its own variables and limits.
type unitValues struct {
	env    []string
	limits spec.UnitLimits
}

func (v *unitValues) flags(cmd *cobra.Command) {
	cmd.Flags().StringArrayVarP(&v.env, "env", "e", nil, "a variable for this unit, as `NAME=VALUE`; repeat it for more")
	cmd.Flags().Var((*sizeFlag)(&v.limits.MemoryMiB), "memory", "this unit's limit of memory, such as 2GiB")
	cmd.Flags().Var((*sizeFlag)(&v.limits.DiskMiB), "disk", "the size of this unit's writable layer, such as 10GiB")
	cmd.Flags().Var((*cores)(&v.limits.CPU), "cpu", "this unit's limit of CPU, such as 0.5")
	cmd.Flags().Var((*positive)(&v.limits.Processes), "processes", "this unit's limit of processes and threads")
}

// read gives nil for what no flag names, so that the unit keeps its own.
func (v *unitValues) read() (env map[string]string, limits *spec.UnitLimits, err error) {
	if v.limits != (spec.UnitLimits{}) {
		limits = &v.limits
	}
	if len(v.env) > 0 {
		env, err = pairs("--env", v.env)
	}
	return env, limits, err
}

// sizeFlag is a flag for a positive size.
type sizeFlag int

func (m *sizeFlag) Type() string   { return "SIZE" }
func (m *sizeFlag) String() string { return strconv.Itoa(int(*m)) }

func (m *sizeFlag) Set(text string) error {
	size := capFlag{size: true}
	if size.Set(text) != nil || size.limit == nil || *size.limit == 0 {
		return errors.New("write a positive whole number with MiB, GiB or TiB, such as 2GiB")
	}
	*m = sizeFlag(*size.limit)
	return nil
}

// cores is a flag for a positive amount of CPU.
type cores float64

func (c *cores) Type() string   { return "CORES" }
func (c *cores) String() string { return strconv.FormatFloat(float64(*c), 'g', -1, 64) }

func (c *cores) Set(text string) error {
	number, err := strconv.ParseFloat(text, 64)
	if inRange := number > 0 && number <= 1<<20; err != nil || !inRange {
		return errors.New("write a positive number of cores, such as 0.5 or 2")
	}
	*c = cores(number)
	return nil
}

func labelFilterFlag(cmd *cobra.Command, terms *[]string) *cobra.Command {
	cmd.Flags().StringArrayVarP(terms, "label", "l", nil, "list only those with this label, as `NAME=VALUE` or NAME; repeat it for more")
	return cmd
}
