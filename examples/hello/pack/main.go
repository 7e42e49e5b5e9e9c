// Pack builds an example into an archive of the image EXAMPLE:1, with Go alone. The example is hello unless another is named.
//
//	go run ./examples/hello/pack hello.tar
//	go run ./examples/hello/pack game.tar game
package main

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"

	"github.com/zero/zero/internal/image"
)

func main() {
	if len(os.Args) != 2 && len(os.Args) != 3 {
		fmt.Fprintln(os.Stderr, "usage: go run ./examples/hello/pack FILE.tar [EXAMPLE]")
		os.Exit(2)
	}
	example := "hello"
	if len(os.Args) == 3 {
		example = os.Args[2]
	}
	if err := pack(os.Args[1], example); err != nil {
		fmt.Fprintln(os.Stderr, "pack:", err)
		os.Exit(1)
	}
}

func pack(archive, example string) error {
	dir, err := os.MkdirTemp("", "pack")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	program := filepath.Join(dir, example)
	build := exec.Command("go", "build", "-buildvcs=false", "-ldflags=-s -w", "-o", program,
		"github.com/zero/zero/examples/"+example)
	build.Env, build.Stderr = append(os.Environ(), "CGO_ENABLED=0", "GOOS=linux"), os.Stderr
	if err := build.Run(); err != nil {
		return fmt.Errorf("building examples/%s: %w", example, err)
	}

	packed := image.Program(example+":1", program)
	packed.Config.User = "1000:1000"
	built, err := image.Build(packed)
	if err != nil {
		return err
	}
	file, err := os.Create(archive)
	if err != nil {
		return err
	}
	return errors.Join(built.Write(file, image.OCI), file.Close())
}
