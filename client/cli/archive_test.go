package cli

import (
	"io"
	"os"
	"os/exec"
	"testing"

	"golang.org/x/sys/unix"
)

func TestAnExportSurvivesAPowerCut(t *testing.T) {
	dir := t.TempDir()
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	run := func(script string) {
		t.Helper()
		if output, err := exec.Command("sh", "-ec", `cd "$0"; `+script, dir).CombinedOutput(); err != nil {
			t.Fatalf("%s: %v: %s", script, err, output)
		}
	}
	run("mkdir disk; /sbin/mkfs.ext4 -q image 8M; mount -o loop image disk")
	defer run("umount disk")
	check(writeWhole(dir+"/disk/db.tar", func(to io.Writer) error {
		_, err := io.WriteString(to, "whole")
		return err
	}))
	top, err := os.Open(dir + "/disk")
	check(err)
	const shutdown, withoutFlush = 0x8004587d, 2 // EXT4_IOC_SHUTDOWN
	check(unix.IoctlSetPointerInt(int(top.Fd()), shutdown, withoutFlush))
	check(top.Close())
	run("cp image left; umount disk; mount -o loop left disk; grep whole disk/db.tar")
}
