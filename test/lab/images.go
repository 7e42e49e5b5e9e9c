package lab

import (
	"bytes"
	"encoding/binary"
	"io/fs"
	"maps"
	"os/exec"
	"path"
	"strings"

	"github.com/zero/zero/internal/must"

	"golang.org/x/sys/unix"

	"github.com/zero/zero/internal/image"
)

// The users of the lab's images.
const (
	WWWDataID = 33
	RedisID   = 999
)

// Archive builds an image, or an index of several, as an archive.
func Archive(t T, format image.Format, first image.Image, others ...image.Image) []byte {
	t.Helper()
	built, err := image.Build(first, others...)
	must.Do(t, err)
	var archive bytes.Buffer
	must.Do(t, built.Write(&archive, format))
	return archive.Bytes()
}

// Busybox is busybox:lab, which has every applet in /bin and runs sh as root.
func Busybox(t T) image.Image {
	t.Helper()
	program := Path(t, ".build/debian/busybox-static/bin/busybox")
	applets, err := exec.Command(program, "--list").Output()
	must.Do(t, err)
	files := image.Layer{
		"/bin":  {Link: "usr/bin"},
		"/root": {Mode: fs.ModeDir | 0o700},
		"/tmp":  {Mode: fs.ModeDir | fs.ModeSticky | 0o777},
		"/etc/passwd": {Text: "root:x:0:0::/root:/bin/sh\nwww-data:x:33:33::/var/www:/bin/false\n" +
			"redis:x:999:999::/data:/bin/false\nnobody:x:65534:65534::/:/bin/false\n"},
		"/etc/group": {Text: "root:x:0:\nwww-data:x:33:\nredis:x:999:\nnogroup:x:65534:\n"},
	}
	for applet := range strings.FieldsSeq(string(applets)) {
		files["/usr/bin/"+applet] = image.File{Link: "busybox"}
	}
	files["/usr/bin/busybox"] = image.File{From: program, Mode: 0o755}
	return image.Image{Name: "busybox:lab", Layers: []image.Layer{files}, Config: image.Config{
		Cmd: []string{"sh"},
		Env: []string{"PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"},
	}}
}

// debian lays one of Debian's packages, and then more files, over Busybox.
func debian(t T, name, pkg string, more image.Layer) image.Image {
	t.Helper()
	files, err := image.Dir(Path(t, ".build/debian/"+pkg))
	must.Do(t, err)
	maps.Copy(files, more)
	return Busybox(t).With(name, files)
}

// Packages lays some of Debian's packages over Busybox, each as a layer.
func Packages(t T, name string, packages ...string) image.Image {
	t.Helper()
	built := Busybox(t)
	for _, pkg := range packages {
		files, err := image.Dir(Path(t, ".build/debian/"+pkg))
		must.Do(t, err)
		built = built.With(name, files)
	}
	return built
}

// FileCapability is the extended attribute that setcap writes for CAPABILITY+ep. It takes one of the first 32.
func FileCapability(capability int) map[string]string {
	const revision2, effective = 0x02000000, 1
	value := make([]byte, 20)
	binary.LittleEndian.PutUint32(value, revision2|effective)
	binary.LittleEndian.PutUint32(value[4:], 1<<capability)
	return map[string]string{"security.capability": string(value)}
}

// Privileged is privileged:lab. It has ping and sudo as Debian installs them, and www-data may use sudo for anything.
// Its /opt/cat has the file capability DAC_OVERRIDE.
func Privileged(t T) image.Image {
	t.Helper()
	busybox := Path(t, ".build/debian/busybox-static/bin/busybox")
	const permit = "auth required pam_permit.so\naccount required pam_permit.so\nsession required pam_permit.so\n"
	return Packages(t, "", "iputils-ping", "sudo").With("privileged:lab", image.Layer{
		"/usr/bin/ping":   {From: Path(t, ".build/debian/iputils-ping/bin/ping"), Mode: 0o755, Xattrs: FileCapability(unix.CAP_NET_RAW)},
		"/usr/bin/sudo":   {From: Path(t, ".build/debian/sudo/bin/sudo"), Mode: fs.ModeSetuid | 0o755},
		"/opt/cat":        {From: busybox, Mode: 0o755, Xattrs: FileCapability(unix.CAP_DAC_OVERRIDE)},
		"/etc/sudoers":    {Text: "www-data ALL=(ALL) NOPASSWD: ALL\n", Mode: 0o440},
		"/etc/pam.d/sudo": {Text: permit},
	})
}

// NginxPage is what Nginx serves at /.
const NginxPage = "Hello from nginx\n"

const nginxConfig = `user www-data;
worker_processes 2;
pid /run/nginx.pid;
error_log /var/log/nginx/error.log notice;
events {}
http {
	access_log /var/log/nginx/access.log;
	server {
		listen 80;
		root /var/www/html;
	}
	include /etc/nginx/conf.d/*.conf;
}
`

// Nginx is nginx:lab. Its master is root and its two workers www-data; it serves /var/www/html on port 80,
// logs through /dev/stdout and /dev/stderr, reads /etc/nginx/conf.d/*.conf and stops on SIGQUIT.
func Nginx(t T) image.Image {
	t.Helper()
	nginx := debian(t, "nginx:lab", "nginx", image.Layer{
		"/etc/nginx/nginx.conf":     {Text: nginxConfig},
		"/var/www/html/index.html":  {Text: NginxPage},
		"/var/log/nginx/access.log": {Link: "/dev/stdout"},
		"/var/log/nginx/error.log":  {Link: "/dev/stderr"},
		"/var/lib/nginx":            {Mode: fs.ModeDir | 0o755},
		"/run":                      {Mode: fs.ModeDir | 0o755},
	})
	nginx.Config.Cmd, nginx.Config.StopSignal = []string{"nginx", "-g", "daemon off;"}, "SIGQUIT"
	return nginx
}

// Redis is redis:lab. It runs as the user redis in /data, which that user owns, serves port 6379 and has redis-cli.
func Redis(t T) image.Image {
	t.Helper()
	redis := debian(t, "redis:lab", "redis-server", image.Layer{"/data": {Mode: fs.ModeDir | 0o700, UID: RedisID, GID: RedisID}})
	redis.Config.Cmd, redis.Config.User, redis.Config.WorkingDir = []string{"redis-server", "--protected-mode", "no"}, "redis", "/data"
	return redis
}

// Example is an image of one of Debian's packages, with a file of examples/ at its top.
func Example(t T, name, pkg, file string) image.Image {
	t.Helper()
	return debian(t, name, pkg, image.Layer{"/" + path.Base(file): {From: Path(t, "examples/"+file)}})
}
