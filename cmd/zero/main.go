// Command zero is the command line and, on Linux, the control service and the node agent.
package main

import (
	"os"

	"github.com/zero/zero/client/cli"
)

func main() { os.Exit(cli.Execute(local())) }
