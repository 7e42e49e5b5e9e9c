package cli

import (
	"context"
	"os"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/sys/windows"

	"github.com/zero/zero/internal/loop"
)

func (a *app) checkVerbs() []*cobra.Command { return nil }

func discardInput(fd int) { _ = windows.FlushConsoleInputBuffer(windows.Handle(fd)) }

// watchResizes polls, since Windows has no signal for it.
func watchResizes() (_ <-chan os.Signal, stop func()) {
	ctx, stop := context.WithCancel(context.Background())
	resized := make(chan os.Signal, 1)
	go func() {
		for last := terminalSize(); loop.Sleep(ctx, 250*time.Millisecond); {
			if size := terminalSize(); size != last && len(resized) == 0 {
				last = size
				resized <- syscall.Signal(0)
			}
		}
	}()
	return resized, stop
}

func enableEscapes(file *os.File) bool {
	var mode uint32
	handle := windows.Handle(file.Fd())
	return windows.GetConsoleMode(handle, &mode) == nil &&
		windows.SetConsoleMode(handle, mode|windows.ENABLE_VIRTUAL_TERMINAL_PROCESSING) == nil
}

// isPrivate trusts no file, since zero dev never writes one here.
func isPrivate(string) bool { return false }
