package process

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"io"
	"os"
)

// Outdated reports whether a process runs something other than what is now in a program's file.
func Outdated(pid int, program string) bool {
	running := fmt.Sprintf("/proc/%d/exe", pid)
	was, wasErr := os.Stat(running)
	is, isErr := os.Stat(program)
	return wasErr == nil && isErr == nil && !os.SameFile(was, is) && !SameContent(running, program)
}

// SameContent reports whether two files exist and hold the same bytes.
func SameContent(a, b string) bool {
	sum := digest(a)
	return sum != nil && bytes.Equal(sum, digest(b))
}

func digest(path string) []byte {
	file, err := os.Open(path)
	if err != nil {
		return nil
	}
	defer file.Close()
	hash := sha256.New()
	if _, err := io.Copy(hash, file); err != nil {
		return nil
	}
	return hash.Sum(nil)
}
