package cli

import (
	"errors"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

// These flags may stand before the verb, so every verb inherits them. A verb refuses each one that it has not accepted.
const (
	configFlag    = "config"
	clusterFlag   = "cluster"
	namespaceFlag = "namespace"
	jsonFlag      = "json"
)

var inheritedFlags = []string{configFlag, clusterFlag, namespaceFlag, jsonFlag}

var whyRefused = map[string]string{
	configFlag:    "it reads no client config",
	clusterFlag:   "it reads no client config",
	namespaceFlag: "it is not limited to a namespace",
	jsonFlag:      "it prints no JSON",
}

func accept(cmd *cobra.Command, flags ...string) {
	if cmd.Annotations == nil {
		cmd.Annotations = map[string]string{}
	}
	for _, flag := range flags {
		cmd.Annotations[flag] = "accepted"
	}
}

func refuse(cmd *cobra.Command, flag string) { delete(cmd.Annotations, flag) }

// AcceptJSON declares that a command prints its results through a Console, and so honours --json.
func AcceptJSON(cmd *cobra.Command) { accept(cmd, jsonFlag) }

func accepts(cmd *cobra.Command, flag string) bool {
	if flag == clusterFlag {
		flag = configFlag // both name a config file
	}
	return cmd.Annotations[flag] != "" || !cmd.HasParent() || cmd.Name() == "help"
}

func refuseInherited(cmd *cobra.Command) error {
	for _, flag := range inheritedFlags {
		if cmd.Flags().Changed(flag) && !accepts(cmd, flag) {
			return usageError(cmd, "%s does not take --%s: %s", cmd.CommandPath(), flag, whyRefused[flag])
		}
	}
	return nil
}

func hideRefusedInHelp(root *cobra.Command) {
	help := root.HelpFunc()
	root.SetHelpFunc(func(cmd *cobra.Command, args []string) {
		for _, flag := range inheritedFlags {
			root.PersistentFlags().Lookup(flag).Hidden = !accepts(cmd, flag)
		}
		help(cmd, args)
	})
}

// refuseEmpty keeps a script's empty variable from counting as no flag at all, which would widen what the verb does.
func refuseEmpty(cmd *cobra.Command) (err error) {
	cmd.Flags().Visit(func(flag *pflag.Flag) {
		values := []string{flag.Value.String()}
		if repeated, ok := flag.Value.(pflag.SliceValue); ok {
			values = repeated.GetSlice()
		}
		if slices.Contains(values, "") {
			err = usageError(cmd, "--%s is empty: give it a value, or leave it out", flag.Name)
		}
	})
	return err
}

// positive is a flag for a number whose zero the API would read as no number.
type positive int

func (p *positive) Type() string   { return "int" }
func (p *positive) String() string { return strconv.Itoa(int(*p)) }

func (p *positive) Set(text string) error {
	number, err := wholeNumber("it", text, 1)
	*p = positive(number)
	return err
}

// duration is a flag that takes days too, as in 90d. It is zero only when it is not given.
type duration time.Duration

func (d *duration) Type() string { return "DURATION" }

func (d *duration) String() string {
	if *d == 0 {
		return ""
	}
	return time.Duration(*d).String()
}

func (d *duration) Set(text string) error {
	parsed, err := time.ParseDuration(text)
	if count, inDays := strings.CutSuffix(text, "d"); inDays {
		var days uint64
		days, err = strconv.ParseUint(count, 10, 16)
		parsed = time.Duration(days) * 24 * time.Hour
	}
	if err != nil || parsed <= 0 {
		return errors.New("write a positive number with a unit, such as 30s, 5m, 12h or 90d")
	}
	*d = duration(parsed)
	return nil
}

// seconds rounds up, since the API reads 0 as its default.
func (d *duration) seconds() int { return int(math.Ceil(time.Duration(*d).Seconds())) }
