package cli

import (
	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"
)

// checkVerbs run programs as a pod does, or this very program in one, so only Linux has them.
func (a *app) checkVerbs() []*cobra.Command { return []*cobra.Command{a.contract(), a.conformance()} }

// discardInput drops what was typed and not yet read.
func discardInput(fd int) { _ = unix.IoctlSetInt(fd, unix.TCFLSH, unix.TCIFLUSH) }
