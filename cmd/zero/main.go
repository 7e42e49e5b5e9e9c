// Command zero is the command line, the control service and the node agent.
package main

import (
	"os"
	"runtime"

	"github.com/zero/zero/agent"
	"github.com/zero/zero/client/cli"
	"github.com/zero/zero/control"
)

// The first thread is kept for main. Making a pod's namespaces changes a thread's user for a
// moment, and on this one that would cancel the signal by which the agent ends with zero dev.
func init() { runtime.LockOSThread() }

func main() {
	os.Exit(cli.Execute(installCommand(), upgradeCommand(), uninstallCommand(), doctorCommand(), hostShutdownCommand(),
		devCommand(), controlCommand(new(control.Config)), agentCommand(new(agent.Config)), keeperCommand(), thawCommand()))
}
