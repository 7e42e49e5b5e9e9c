package process

import (
	"bytes"
	"fmt"
	"io"
	"os"
)

// Outdated reports whether a process runs something other than what is now in a program's file.
func Outdated(pid int, program string) bool {
	same, err := SameContent(fmt.Sprintf("/proc/%d/exe", pid), program)
	return err == nil && !same
}

// SameContent reports whether two files hold the same bytes.
func SameContent(a, b string) (bool, error) {
	var files [2]*os.File
	var stats [2]os.FileInfo
	for i, path := range []string{a, b} {
		var err error
		files[i], err = os.Open(path)
		if err != nil {
			return false, err
		}
		defer files[i].Close()
		stats[i], err = files[i].Stat()
		if err != nil {
			return false, err
		}
	}
	if same := os.SameFile(stats[0], stats[1]); same || stats[0].Size() != stats[1].Size() {
		return same, nil
	}
	pieces := [2][]byte{make([]byte, 64<<10), make([]byte, 64<<10)}
	for left := stats[0].Size(); left > 0; left -= int64(len(pieces[0])) {
		for i, file := range files {
			pieces[i] = pieces[i][:min(left, 64<<10)]
			if _, err := io.ReadFull(file, pieces[i]); err != nil {
				return false, err
			}
		}
		if !bytes.Equal(pieces[0], pieces[1]) {
			return false, nil
		}
	}
	return true, nil
}
