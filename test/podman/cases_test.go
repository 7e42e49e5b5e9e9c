//go:build podman

package podman

import (
	"fmt"
	"io/fs"
	"maps"
	"slices"
	"testing"

	"github.com/zero/zero/internal/image"
	"github.com/zero/zero/test/lab"
)

func allCases(t *testing.T) map[string]testCase {
	b := builder{t, lab.Busybox(t)}
	all := map[string]testCase{}
	for _, group := range []map[string]testCase{b.commands(), b.users(), b.settings(), b.files(), b.kernel(), b.entryPoints(),
		b.servers()} {
		maps.Copy(all, group)
	}
	return all
}

// show prints what an image's configuration decides. The case "variables" covers the variables that it leaves out.
const show = `#!/bin/sh
PATH=/usr/bin
printf 'args'; for arg; do printf ' [%s]' "$arg"; done; echo
echo "ids $(id -u):$(id -g) groups $(id -G | tr ' ' '\n' | sort -nu | xargs)"
echo "pid $$"
echo "directory $(pwd -P) $(stat -c %u:%g .)"
tr '\0\n' '\n~' </proc/$$/environ | grep -v -e ^HOSTNAME= -e ^container= -e ^TERM= | sed 's/^/env /'
`

const (
	passwd = "root:x:0:0::/root:/bin/sh\napp:x:1000:1001::/home/app:/bin/sh\nnobody:x:65534:65534::/nonexistent:/bin/false\n"
	group  = "root:x:0:\nadm:x:4:root,app\nstaff:x:50:app\nother:x:60:\napp:x:1001:\nnogroup:x:65534:\n"
)

func program(text string) image.File { return image.File{Text: text, Mode: 0o755} }
func script(text string) image.File  { return program("#!/bin/sh\n" + text + "\n") }

func directory(mode fs.FileMode, uid, gid int) image.File {
	return image.File{Mode: fs.ModeDir | mode, UID: uid, GID: gid}
}

// differ is one deliberate difference: the lines that only Podman gives, and those that only Zero does.
func differ(topic string, podman, zero []string) []difference {
	return []difference{{topic, podman, zero}}
}

func lines(all ...string) []string { return all }

type builder struct {
	t    *testing.T
	base image.Image
}

// on starts from some of Debian's packages.
func (b builder) on(packages ...string) builder {
	return builder{b.t, lab.Packages(b.t, "", packages...)}
}

// image adds /show, the user app and some layers. Its command is /show, unless the configuration has another.
func (b builder) image(config image.Config, layers ...image.Layer) image.Image {
	common := image.Layer{"/show": program(show), "/etc/passwd": {Text: passwd}, "/etc/group": {Text: group}}
	built := b.base.With("", common).With("", layers...)
	if config.Cmd == nil && config.Entrypoint == nil {
		config.Cmd = lines("/show")
	}
	built.Config = config
	return built
}

// shell is an image that runs a script as a user.
func (b builder) shell(user, text string, layers ...image.Layer) image.Image {
	return b.image(image.Config{User: user, Cmd: lines("/bin/sh", "-c", "exec 2>&1\n"+text)}, layers...)
}

func (b builder) commands() map[string]testCase {
	both := b.image(image.Config{Entrypoint: lines("/show", "entry"), Cmd: lines("cmd")})
	running := func(file image.File) image.Image {
		return b.image(image.Config{Cmd: lines("/run-me")}, image.Layer{"/run-me": file})
	}
	return map[string]testCase{
		"entrypoint-and-cmd": {image: both, both: lines("args [entry] [cmd]", "pid 1", "exit 0")},
		"args-replace-cmd":   {image: both, args: lines("mine"), both: lines("args [entry] [mine]")},
		"command-drops-cmd":  {image: both, command: lines("/show", "mine"), both: lines("args [mine]")},
		"odd-arguments": {
			image: b.image(image.Config{Entrypoint: lines("/show", "", "a b", "$HOME", "é\t\"'\\", "--")}),
			both:  lines("args [] [a b] [$HOME] [é\t\"'\\] [--]"),
		},
		"shell-form": {image: b.image(image.Config{Entrypoint: lines("/bin/sh", "-c", `exec /show "$0" $1`), Cmd: lines("a b", "c d")}),
			both: lines("args [a b] [c] [d]")},
		"cleared-entrypoint": {image: b.image(image.Config{Entrypoint: lines(""), Cmd: lines("/show", "cmd")}), both: lines("args [cmd]")},
		"found-on-path": {
			image: b.image(image.Config{Cmd: lines("tool"), Env: lines("PATH=/nowhere:/opt/first:/opt/second")},
				image.Layer{"/opt/first/tool": {Text: "not a program"}, "/opt/second/tool": {Link: "/show"}}),
			both: lines("args", "exit 0"),
		},
		"relative-program": {image: b.image(image.Config{Cmd: lines("../show"), WorkingDir: "/etc"}), both: lines("directory /etc 0:0")},
		"missing-program":  {image: b.image(image.Config{Cmd: lines("/absent")}), both: lines("exit 127")},
		"not-executable":   {image: running(image.File{Text: show}), both: lines("exit 126")},
		"not-a-file":       {image: b.image(image.Config{Cmd: lines("/etc")}), both: lines("exit 126")},
		"exit-code":        {image: running(script("echo out; echo error >&2; exit 42")), both: lines("out", "error", "exit 42")},
	}
}

func (b builder) users() map[string]testCase {
	as := func(user string, layers ...image.Layer) image.Image {
		return b.image(image.Config{User: user}, layers...)
	}
	noAccounts := image.Layer{"/etc/.wh.passwd": {}, "/etc/.wh.group": {}}
	return map[string]testCase{
		"user-default": {image: as(""), both: lines("ids 0:0 groups 0 4", "env HOME=/root")},
		"user-default-groups": {image: b.shell("", "grep Groups /proc/self/status | xargs"),
			differences: differ("Supplementary groups", lines("Groups: 4"), lines("Groups: 0 4"))},
		"user-name":      {image: as("app"), both: lines("ids 1000:1001 groups 4 50 1001", "env HOME=/home/app")},
		"user-number":    {image: as("1000"), both: lines("ids 1000:1001 groups 4 50 1001", "env HOME=/home/app")},
		"user-and-group": {image: as("app:other"), both: lines("ids 1000:60 groups 60")},
		"user-and-gid":   {image: as("nobody:4242"), both: lines("ids 65534:4242 groups 4242")},
		"user-empty-group": {image: as("app:"), both: lines("env HOME=/home/app"),
			differences: differ("Supplementary groups", lines("ids 1000:1001 groups 1001"), lines("ids 1000:1001 groups 4 50 1001"))},
		"user-only-group":    {image: as(":staff"), both: lines("ids 0:50 groups 50")},
		"user-overridden":    {image: as("app"), user: "nobody", both: lines("ids 65534:65534 groups 65534")},
		"user-without-files": {image: as("1234:5678", noAccounts), both: lines("ids 1234:5678 groups 5678")},
		"user-unlisted": {image: b.shell("1234", "id -g; echo $HOME; whoami; tail -n 1 /etc/passwd; stat -c '%u %a' /etc/passwd"),
			both: lines("0", "/", "1234", "0 644")},
		"user-and-group-unlisted": {
			image:       b.image(image.Config{User: "1234:5678", WorkingDir: "/tmp", Cmd: lines("sh", "-c", "id; echo home $HOME")}),
			both:        lines("uid=1234(1234) gid=5678(5678) groups=5678(5678)"),
			differences: differ("`HOME` of a user that the image lacks", lines("home /tmp"), lines("home /")),
		},
		"user-linked-files": {
			image: as("far", image.Layer{"/etc/passwd": {Link: "/nix/passwd"},
				"/nix/passwd": {Text: "# comment\n\nfar:x:7:8::/far:/bin/sh"}}),
			both: lines("ids 7:8 groups 8", "env HOME=/far"),
		},
	}
}

func (b builder) settings() map[string]testCase {
	in := func(dir string, layers ...image.Layer) image.Image {
		return b.image(image.Config{User: "app", WorkingDir: dir}, layers...)
	}
	return map[string]testCase{
		"variables": {
			image: b.shell("",
				`env | cut -d= -f1; echo "$PATH"; test "$HOSTNAME" = "$(hostname)" && hostname -i >/dev/null && echo resolves`),
			both:        lines("/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin", "resolves"),
			differences: differ("Marks of Podman", lines("container", "TERM"), nil),
		},
		"odd-variables": {
			image: b.image(image.Config{Env: lines("EMPTY=", "EQUALS=a=b", "TWICE=1", "TWICE=2", "LINES=a\nb", "dotted.name-x=$HOME",
				"HOME=/set")}),
			both: lines("env EMPTY=", "env EQUALS=a=b", "env TWICE=2", "env LINES=a~b", "env dotted.name-x=$HOME", "env HOME=/set"),
		},
		"variable-without-value": {image: b.image(image.Config{Env: lines("NO_VALUE_HERE")}), both: lines("exit 0")},
		"empty-home":             {image: b.image(image.Config{User: "app", Env: lines("HOME=")}), both: lines("env HOME=/home/app")},
		"own-hostname": {image: b.image(image.Config{Env: lines("HOSTNAME=0.0.0.0"), Cmd: lines("sh", "-c", "echo $HOSTNAME")}),
			both: lines("0.0.0.0")},
		"directory-missing": {image: in("/new/work dir"), both: lines("directory /new/work dir 1000:1001")},
		"directory-unclean": {image: in("/etc/../usr//bin/"), both: lines("directory /usr/bin 0:0")},
		"directory-linked": {image: in("/app", image.Layer{"/app": {Link: "srv/v1"}, "/srv/v1": directory(0o700, 1000, 50)}),
			both: lines("directory /srv/v1 1000:50")},
		"directory-relative": {image: b.image(image.Config{WorkingDir: "usr", Cmd: lines("pwd")}),
			differences: differ("A relative `WORKDIR`", lines("exit 126"), lines("/usr", "exit 0"))},
		"declared-volumes": {
			image: b.image(image.Config{
				User: "app", Volumes: map[string]struct{}{"/kept": {}, "/new/absent/": {}},
				Cmd: lines("sh", "-c", "cat /kept/file; stat -c '%n %u:%g %a' /kept /new /new/absent; touch /kept/more /new/absent/more"),
			}, image.Layer{"/kept": directory(0o770, 0, 50), "/kept/file": {Text: "from the image\n"}}),
			both: lines("from the image", "/kept 0:50 770", "/new/absent 1000:1001 755", "exit 0"),
		},
		"labels-and-ports": {
			image: b.image(image.Config{
				Labels:       map[string]string{"": "no name", "org.example": "a\nb"},
				ArgsEscaped:  true, //nolint:staticcheck // images still have it
				ExposedPorts: map[string]struct{}{"80": {}, "53/udp": {}, "9000-9002/tcp": {}, "5000/sctp": {}},
			}),
			both: lines("exit 0"),
		},
	}
}

func (b builder) files() map[string]testCase {
	data := image.Layer{
		"/data": directory(fs.ModeSetgid|0o750, 1000, 50), "/data/a": {Text: "kept\n", Mode: 0o600, UID: 1000},
		"/data/b": {HardLink: "/data/a", Mode: 0o600, UID: 1000}, "/data/c": {Link: "a"}, "/data/sub": directory(fs.ModeSticky|0o777, 7, 8),
	}
	const list = `cd /data; stat -c '%n %u:%g %A' . *; stat -c 'links %h, time %Y' a; cat c; touch new && stat -c '%n %u:%g' new`
	var deep []image.Layer
	for i := range 100 {
		deep = append(deep, image.Layer{fmt.Sprint("/deep/", i): {}, "/top": {Text: fmt.Sprintln(i)}})
	}
	return map[string]testCase{
		"owners-and-modes": {image: b.shell("app", list, data), both: lines(". 1000:50 drwxr-s---", "links 2, time 0", "new 1000:50")},
		"new-volume": {image: b.shell("app", list, data), volume: "/data",
			both: lines(". 1000:50 drwxr-s---", "sub 7:8 drwxrwxrwt", "kept", "new 1000:50")},
		"volume-at-new-path": {image: b.shell("app", "stat -c '%u:%g %a' /data; ls -A /data"), volume: "/data",
			both: lines("1000:1001 755")},
		"volume-at-bare-path": {image: b.shell("app", "stat -c '%u:%g %a' /data", image.Layer{"/data": directory(0o755, 0, 0)}),
			volume: "/data", differences: differ("A volume over a bare mount point", lines("0:0 755"), lines("1000:1001 755"))},
		"whiteouts": {
			image: b.shell("", "find /a /b /c /d | sort | xargs",
				image.Layer{"/a/gone": {}, "/a/kept": {}, "/b/hidden": {}, "/c/was-a-directory": {}, "/d": {Text: "was a file"}},
				image.Layer{"/a/.wh.gone": {}, "/b/.wh..wh..opq": {}, "/b/new": {}, "/c": {}, "/d/new": {}}),
			both: lines("/a /a/kept /b /b/new /c /d /d/new"),
		},
		"many-layers": {image: b.shell("", "ls /deep | wc -l; cat /top", deep...), both: lines("100", "99")},
		"changing-the-image": {
			image: b.on("python3").shell("", `python3 -c 'import os; os.rename("/data/sub", "/data/sub2"); os.rename("/data", "/usr/moved")'
				cd /usr/moved; chown 65535:65535 a; chmod 4711 a; mkfifo pipe; ln a hard
				stat -c '%n %u %a' a hard pipe sub2; rm -r /root`, data),
			both: lines("hard 65535 4711", "sub2 7 1777", "exit 0"),
		},
		"own-etc-files": {
			image: b.shell("", `grep -c 'from the image' /etc/hosts /etc/hostname; echo '192.0.2.1 added' >>/etc/hosts; tail -n 1 /etc/hosts
				test "$(cat /etc/hostname)" = "$(hostname)" && echo named; readlink /etc/mtab`,
				image.Layer{"/etc/hosts": {Link: "/run/absent/hosts"}, "/etc/hostname": {Text: "from the image"}}),
			both: lines("/etc/hostname:0", "192.0.2.1 added", "named", "/proc/mounts"),
		},
		"run-and-tmp": {
			image: b.shell("", `stat -c '%n %u %a' / /run/app /tmp /dev/shm; ls -A /run; umask; df -k /dev/shm | awk 'END { print $2 }'`,
				image.Layer{"/run/app": directory(0o700, 1000, 0)}),
			both: lines("/run/app 1000 700", "/tmp 0 1777", "0022", "65536"),
			differences: slices.Concat(differ("Marks of Podman", lines(".containerenv"), nil),
				differ("The mode of `/`", lines("/ 0 555"), lines("/ 0 755"))),
		},
	}
}

func (b builder) kernel() map[string]testCase {
	const status = `grep -E '^(Cap...|NoNewPrivs|Seccomp|SigBlk|SigIgn):' /proc/self/status`
	const try = `try() { if (eval "$1") >/dev/null 2>&1; then echo "may $1"; else echo "may not $1"; fi; }; `
	capabilities := func(set string) []string {
		return lines("CapPrm:\t00000000"+set, "CapEff:\t00000000"+set, "CapBnd:\t00000000"+set)
	}
	privileged := builder{b.t, lab.Privileged(b.t)}
	sudoer := image.Layer{"/etc/sudoers": {Text: "app ALL=(ALL) NOPASSWD: ALL\n", Mode: 0o440}}
	raised := lines("sudo 0", "app ALL=(ALL) NOPASSWD: ALL", "exit 0")
	const raise = `echo "sudo $(sudo -n id -u 2>/dev/null)"; /opt/cat /etc/sudoers 2>/dev/null`
	return map[string]testCase{
		"status-of-root": {
			image: b.image(image.Config{Cmd: lines("sh", "-c", "exec "+status)}), both: lines("Seccomp:\t2"),
			differences: slices.Concat(differ("Capabilities", capabilities("800405fb"), capabilities("a80405fb")),
				differ("Raising privileges", lines("NoNewPrivs:\t0"), lines("NoNewPrivs:\t1"))),
		},
		"status-of-user": {
			image: b.image(image.Config{User: "app", Cmd: lines("sh", "-c", "exec "+status)}), allowSetuid: true,
			both:        lines("CapEff:\t0000000000000000", "NoNewPrivs:\t0"),
			differences: differ("Capabilities", lines("CapBnd:\t00000000800405fb"), lines("CapBnd:\t00000000a80425fb")),
		},
		"rights-of-root": {
			image: b.shell("", try+`try 'chroot / true'; try 'mount -t tmpfs none /tmp'; try 'hostname other'; try 'mknod /tmp/null c 1 3'
				try 'unshare -U true'; try 'nice -n 5 true'; try 'renice -n -5 $$'; try 'ip link set lo down'; try 'chown 70000 /show'
				try 'echo 1 >/proc/sys/net/ipv4/ip_forward'; try 'mkdir /sys/fs/cgroup/x'; try 'su app -c true'; try 'ulimit -n 64'`),
			both: lines("may chroot / true", "may not mount -t tmpfs none /tmp", "may su app -c true"),
			differences: slices.Concat(differ("User namespaces", lines("may unshare -U true"), lines("may not unshare -U true")),
				differ("IDs above 65535", lines("may chown 70000 /show"), lines("may not chown 70000 /show"))),
		},
		"rights-of-user": {
			image: b.shell("app",
				try+`try 'httpd -p 127.0.0.1:80'; try 'httpd -p 127.0.0.1:8080'; try 'touch /new'; try 'touch /dev/shm/new'`),
			both:        lines("may httpd -p 127.0.0.1:8080", "may not touch /new"),
			differences: differ("Ports below 1024", lines("may not httpd -p 127.0.0.1:80"), lines("may httpd -p 127.0.0.1:80")),
		},
		"devices": {
			image: b.image(image.Config{User: "app",
				Cmd: lines("sh", "-c", `cd /dev; stat -Lc '%n %a %t:%T' null zero full random urandom tty ptmx
				ls -d fd mqueue pts shm std*; cat; echo reopened >/dev/stdout; echo too >/proc/self/fd/2; tty`)}),
			both: lines("null 666 1:3", "reopened", "too", "not a tty"),
		},
		"ping": {image: privileged.shell("app", "/bin/ping -c 1 -w 60 127.0.0.1 | grep -o '1 received'"),
			differences: differ("`ping`", lines("/bin/sh: /bin/ping: Operation not permitted", "exit 1"), lines("1 received", "exit 0"))},
		"sudo-allowed": {image: privileged.shell("app", raise, sudoer), allowSetuid: true, both: raised},
		"sudo-by-default": {image: privileged.shell("app", raise, sudoer),
			differences: differ("Raising privileges", raised, lines("sudo ", "exit 1"))},
	}
}

// entryPoints start as root, prepare a directory and drop to another user.
func (b builder) entryPoints() map[string]testCase {
	dropping := func(b builder, drop string) image.Image {
		return b.image(image.Config{Entrypoint: lines("/entry"), Cmd: lines("/show", "dropped"), WorkingDir: "/data"},
			image.Layer{"/entry": script("set -e; chown -R app:staff /data; exec " + drop), "/data/old": {}})
	}
	asApp := lines("args [dropped]", "ids 1000:1001 groups 4 50 1001", "directory /data 1000:50", "pid 1", "exit 0")
	return map[string]testCase{
		"drop-with-gosu": {image: dropping(b.on("gosu"), `gosu app "$@"`), volume: "/data",
			both: lines("args [dropped]", "pid 1", "exit 0")},
		"drop-with-su": {image: dropping(b, `su app -c "exec $*"`), both: asApp},
		"drop-with-s6": {image: dropping(b.on("s6"), `s6-applyuidgid -u 1000 -g 1001 -G 4,50,1001 "$@"`), both: asApp},
		"drop-with-chpst": {image: dropping(b.on("runit"), `chpst -u app:other -o 64 "$@"`),
			both: lines("ids 1000:60 groups 60", "exit 0")},
	}
}

// traps says which signal stops it. It leaves an orphan, for PID 1 to reap.
const traps = `for signal in 2 3 10 15 28 37 63; do trap "echo got $signal; exit 3" $signal; done
(true &)
echo "user $(id -u)"
echo started
while :; do sleep 0.05 & wait $!; done`

const supervisord = `[supervisord]
nodaemon=true
user=root
silent=true
logfile=/tmp/log
pidfile=/tmp/pid
[program:app]
command=/traps
user=app
stdout_logfile=/dev/stdout
stdout_logfile_maxbytes=0
`

const java = `public class Main {
	public static void main(String[] args) throws Exception {
		Runtime runtime = Runtime.getRuntime();
		runtime.addShutdownHook(new Thread(() -> System.out.println("hook ran")));
		System.out.println("pid " + ProcessHandle.current().pid() + ", user " + System.getProperty("user.name"));
		System.out.println("child " + new ProcessBuilder("/bin/true").start().waitFor());
		System.out.println("processors " + runtime.availableProcessors() + ", heap " + (runtime.maxMemory() >> 20));
		System.out.println("started");
		Thread.sleep(Long.MAX_VALUE);
	}
}`

func (b builder) servers() map[string]testCase {
	server := func(b builder, config image.Config, more image.Layer, both ...string) testCase {
		files := image.Layer{"/traps": script(traps)}
		maps.Copy(files, more)
		return testCase{image: b.image(config, files), server: true, both: both}
	}
	stoppedBy := func(signal, got string) testCase {
		return server(b, image.Config{Cmd: lines("/traps"), StopSignal: signal}, nil, got, "exit 3")
	}
	// The server prints what its health check has seen.
	checkedBy := func(test ...string) testCase {
		c := server(b, image.Config{
			User: "app", WorkingDir: "/tmp", Env: lines("SET=by the image"),
			Cmd: lines("sh", "-c", "until [ -e seen ]; do sleep 0.05; done; cat seen; exec /traps"),
		}, image.Layer{"/check": script(`/show "$@" | grep -v ^pid >new; mv new seen`)},
			"args [by the image]", "ids 1000:1001 groups 4 50 1001", "directory /tmp 0:0", "env SET=by the image")
		c.image.HealthCheck = &image.HealthCheck{Test: test}
		return c
	}
	command := func(argv ...string) image.Config { return image.Config{Cmd: argv} }
	nginx := lab.Nginx(b.t).With("", image.Layer{"/var/log/nginx/error.log": {}, "/var/log/nginx/access.log": {}})
	nginx.Config.Cmd = lines("sh", "-c", `(until wget -qO- 127.0.0.1 2>/dev/null; do sleep 0.05; done; echo started) &
		exec nginx -g 'daemon off;'`)
	return map[string]testCase{
		"signal-default":     stoppedBy("", "got 15"),
		"signal-number":      stoppedBy("10", "got 10"),
		"signal-short":       stoppedBy("winch", "got 28"),
		"signal-real-time":   stoppedBy("SIGRTMIN+3", "got 37"),
		"signal-from-top":    stoppedBy("RTMAX-1", "got 63"),
		"health-check":       checkedBy("CMD", "/check", "by the image"),
		"health-check-shell": checkedBy("CMD-SHELL", `/check "$SET"`),
		"tini":               server(b.on("tini"), command("tini", "--", "/traps"), nil, "got 15", "exit 3"),
		"dumb-init":          server(b.on("dumb-init"), command("dumb-init", "-c", "-r", "15:10", "/traps"), nil, "got 10", "exit 3"),
		"s6": server(b.on("s6"), command("s6-svscan", "/services"),
			image.Layer{"/services/app/run": script("exec s6-applyuidgid -u 1000 -g 1001 /traps")}, "user 1000", "got 15", "exit 0"),
		"supervisord": server(b.on("python3", "python3-pkg-resources", "supervisor"), command("supervisord", "-c", "/supervisord.conf"),
			image.Layer{"/supervisord.conf": {Text: supervisord}}, "user 1000", "got 15", "exit 0"),
		"jvm": server(b.on("openjdk-17-jre-headless"),
			image.Config{User: "app", Cmd: lines("sh", "-c", "exec /usr/lib/jvm/java-17-*/bin/java -XX:TieredStopAtLevel=1 /Main.java")},
			image.Layer{"/Main.java": {Text: java}}, "pid 1, user app", "child 0", "hook ran", "exit 143"),
		"nginx": {image: nginx, server: true, both: lines("Hello from nginx", "exit 0")},
	}
}
