// Package setup has the verbs that work on this machine as root: install, upgrade, uninstall and doctor.
package setup

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"net"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/zero/zero/agent"
	"github.com/zero/zero/client/cli"
	"github.com/zero/zero/control"
	"github.com/zero/zero/internal/install"
	"github.com/zero/zero/internal/service"
)

// Commands gives the package's verbs.
func Commands() []*cobra.Command {
	commands := []*cobra.Command{installCommand(), upgradeCommand(), uninstallCommand(), doctorCommand()}
	for _, cmd := range commands {
		cli.AcceptJSON(cmd)
	}
	return commands
}

const defaultListen = ":7443"

// setup is how an installed machine is to run. Its flags are those of control and the agent, so it keeps up with theirs.
type setup struct {
	control control.Config
	node    agent.Config
	// The flags of control and of the agent are saved. Those of joining count once.
	controlFlags, agentFlags, joinFlags *pflag.FlagSet
	outboundFlags                       *outboundFlags
	outbound                            install.Outbound
	// unset names the saved flags to forget.
	unset []string
	// restoreFrom is the target from which a new machine's control gets its cluster.
	restoreFrom  string
	restoreFlags cli.ClusterRestoreFlags
	// saved is nil on a new machine.
	saved      *install.Settings
	hasControl bool
}

func newSetup() *setup {
	s := &setup{controlFlags: new(pflag.FlagSet), agentFlags: new(pflag.FlagSet), joinFlags: new(pflag.FlagSet),
		outboundFlags: newOutboundFlags()}
	service.ControlCommand(&s.control).Flags().VisitAll(func(flag *pflag.Flag) {
		if flag.Name != "dir" && flag.Name != "join" {
			s.controlFlags.AddFlag(flag)
		}
	})
	service.AgentCommand(&s.node).Flags().VisitAll(func(flag *pflag.Flag) {
		if slices.Contains([]string{"join", "name", "label"}, flag.Name) {
			s.joinFlags.AddFlag(flag)
		} else if flag.Name != "dir" {
			s.agentFlags.AddFlag(flag)
		}
	})
	s.control.Listen, s.controlFlags.Lookup("listen").DefValue = defaultListen, defaultListen
	s.controlFlags.Lookup("advertise").Usage = "the `HOST:PORT` that nodes and clients dial (default: " +
		"the machine's address on its default route)"
	// A service does not get the caller's variables.
	s.controlFlags.Lookup("store").Usage = "the postgres:// `URL` of the store (default: SQLite)"
	return s
}

func (s *setup) addFlags(to *pflag.FlagSet) {
	for _, flags := range []*pflag.FlagSet{s.joinFlags, s.controlFlags, s.agentFlags, s.outboundFlags.FlagSet} {
		to.AddFlagSet(flags)
	}
}

// resolve lays the flags that were given over the saved ones.
func (s *setup) resolve() (err error) {
	s.saved, err = install.Load()
	if err != nil {
		return err
	}
	for _, name := range s.unset {
		if s.controlFlags.Lookup(name) == nil && s.agentFlags.Lookup(name) == nil && s.outboundFlags.Lookup(name) == nil {
			return fmt.Errorf("--unset takes the name of a flag that is saved, such as public-address, not %q", name)
		}
	}
	s.hasControl = s.node.JoinToken == ""
	if s.saved != nil {
		if s.saved.Control && s.node.JoinToken != "" {
			return fmt.Errorf("this machine holds a cluster of its own, in %s: to give that up and join another, "+
				"run zero uninstall --purge first", install.StateDir)
		}
		s.hasControl, s.outbound = s.saved.Control, s.saved.Outbound
		if err := errors.Join(s.restore(s.controlFlags, s.saved.ControlFlags), s.restore(s.agentFlags, s.saved.AgentFlags)); err != nil {
			return err
		}
	}
	if flags := service.GivenFlags(s.controlFlags); !s.hasControl && len(flags) > 0 {
		name, _, _ := strings.Cut(flags[0], "=")
		return fmt.Errorf("%s is for control, which a machine that joins does not run: leave it out", name)
	}
	s.node.Name = cmp.Or(s.node.Name, service.HostName())
	s.outbound, err = s.outboundFlags.over(s.outbound, s.unset)
	return errors.Join(err, checkNoPassword(s.control.Store), service.CheckHostPaths(s.node))
}

func checkNoPassword(store string) error {
	if parsed, err := url.Parse(store); err != nil || store != "" && parsed.Scheme == "" ||
		strings.Contains(parsed.RawQuery, "password=") ||
		parsed.Query().Has("password") || strings.Contains(parsed.User.String(), ":") {
		return errors.New("--store goes into a unit file, which anyone can read, so it must be a URL with no password: " +
			"add passfile=FILE to its query, with a file that the user zero-control owns")
	}
	return nil
}

func (s *setup) restore(flags *pflag.FlagSet, saved []string) error {
	replaced := slices.Clone(s.unset)
	flags.VisitAll(func(flag *pflag.Flag) {
		if flag.Changed {
			replaced = append(replaced, flag.Name)
		}
	})
	for _, arg := range saved {
		if name, value, _ := strings.Cut(strings.TrimPrefix(arg, "--"), "="); !slices.Contains(replaced, name) {
			if err := flags.Set(name, value); err != nil {
				return fmt.Errorf("this release cannot take the saved flag %s (%w): run the release that saved it, "+
					"with install --unset %s", arg, err, name)
			}
		}
	}
	return nil
}

// settings pins control's addresses, since nodes and clients hold them.
func (s *setup) settings(ownAddress string) (install.Settings, error) {
	settings := install.Settings{Control: s.hasControl, AgentFlags: service.GivenFlags(s.agentFlags), Outbound: s.outbound}
	if !s.hasControl {
		return settings, nil
	}
	listenHost, port, err := net.SplitHostPort(s.control.Listen)
	number, _ := strconv.Atoi(port)
	if err != nil || number < 1 || number > math.MaxUint16 {
		return settings, fmt.Errorf("--listen takes HOST:PORT, such as %s for every address, not %q", defaultListen, s.control.Listen)
	}
	if listenHost != "" && !net.ParseIP(listenHost).IsUnspecified() {
		ownAddress = listenHost
	}
	err = errors.Join(s.controlFlags.Set("listen", s.control.Listen),
		s.controlFlags.Set("advertise", cmp.Or(s.control.Advertise, net.JoinHostPort(ownAddress, port))))
	settings.ControlFlags, settings.LowPort = service.GivenFlags(s.controlFlags), number < 1024
	return settings, err
}
