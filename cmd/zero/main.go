// Command zero is the command line, the control service and the node agent.
package main

import (
	"os"

	"github.com/zero/zero/cmd/zero/cli"
)

func main() {
	os.Exit(cli.Execute(devCommand(), controlCommand(), agentCommand(), keeperCommand(), thawCommand()))
}
