package cli

import (
	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"
)

func (a *app) checkVerbs() []*cobra.Command { return nil }

func discardInput(fd int) { _ = unix.IoctlSetPointerInt(fd, unix.TIOCFLUSH, unix.TCIFLUSH) }
