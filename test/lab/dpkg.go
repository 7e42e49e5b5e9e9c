package lab

import (
	"io/fs"

	"github.com/zero/zero/internal/image"
)

// Dpkg is dpkg:lab. It is Privileged with Debian's dpkg and tar, runs as www-data, and has a version in /etc/version.
func Dpkg(t T, version string) image.Image {
	t.Helper()
	built := Privileged(t)
	built.Layers = append(built.Layers, Packages(t, "", "dpkg", "tar").Layers[1:]...)
	built = built.With("dpkg:lab", image.Layer{
		"/etc/version":          {Text: version},
		"/etc/skel/profile":     {Text: "of the image"},
		"/etc/motd.d/welcome":   {Text: "of the image"},
		"/var/lib/dpkg/status":  {},
		"/var/lib/dpkg/info":    {Mode: fs.ModeDir | 0o755},
		"/var/lib/dpkg/updates": {Mode: fs.ModeDir | 0o755},
		"/var/log":              {Mode: fs.ModeDir | 0o755},
	})
	built.Config.User = "www-data"
	return built
}
