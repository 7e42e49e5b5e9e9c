// Command zero is the command line, the control service and the node agent.
package main

import (
	"os"

	"github.com/zero/zero/agent"
	"github.com/zero/zero/cmd/zero/cli"
	"github.com/zero/zero/control"
)

func main() {
	os.Exit(cli.Execute(installCommand(), upgradeCommand(), uninstallCommand(), doctorCommand(), hostShutdownCommand(),
		devCommand(), controlCommand(new(control.Config)), agentCommand(new(agent.Config)), keeperCommand()))
}
