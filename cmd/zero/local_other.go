//go:build !linux

package main

import "github.com/zero/zero/client/cli"

// local is empty, since Zero itself runs only on Linux.
func local() cli.Local { return cli.Local{} }
