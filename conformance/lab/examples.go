package lab

import (
	"path"

	"github.com/zero/zero/conformance/lab/image"
)

// Example is an image of one of Debian's packages, with a file of examples/ at its top.
func Example(t T, name, pkg, file string) image.Image {
	t.Helper()
	return debian(t, name, pkg, image.Layer{"/" + path.Base(file): {From: Path(t, "examples/"+file)}})
}
