//go:build vm

package vm

import (
	"bytes"
	"context"
	"flag"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/zero/zero/test/lab"
	"github.com/zero/zero/test/lab/sealed"
)

var (
	slow = flag.Int("slow", 20, "the factor by which zero conformance widens its time bounds")
	hold = flag.Bool("hold", false, "keep the machine running after a failure, until Ctrl-C")
)

// testTimeout is only ever spent on a failure. Emulation is slow.
const testTimeout = 15 * time.Minute

// webURL reaches port 80 of the machine from outside it.
const webURL = "http://127.0.0.1:8080/"

func TestMain(m *testing.M) { sealed.Main(m) }

// machine is Debian under QEMU. Its methods fail the test.
type machine struct {
	*testing.T
	arch       string
	dir, image string
	qemu       *exec.Cmd
}

// step is one part of a test. Each builds on those before it.
type step struct {
	name string
	run  func(*machine)
}

func (m *machine) runSteps(steps ...step) {
	whole := m.T
	for _, step := range steps {
		if !whole.Run(step.name, func(part *testing.T) {
			m.T = part
			defer func() { m.T = whole }()
			step.run(m)
		}) {
			return
		}
	}
}

func newMachine(t *testing.T, arch string) *machine {
	m := &machine{T: t, arch: arch, dir: t.TempDir(), image: lab.Path(t, ".build/vm-image-"+arch)}
	if output, err := exec.Command("cp", "--sparse=always", m.image+"/disk.raw", m.dir).CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, output)
	}
	t.Cleanup(func() {
		if t.Failed() {
			journal, _ := m.try(nil, "journalctl -n 40 -u 'zero-*'; tail -n 5 /var/lib/zero/node/*.log")
			fmt.Printf("%s\n--- console\n%s\n", journal, m.console())
			if *hold {
				fmt.Println("Holding. To get in:", strings.Join(m.ssh(context.Background(), "").Args, " "))
				_ = m.qemu.Wait()
			}
		}
		m.cutPower()
	})
	m.boot()
	return m
}

// emulators describe the machine of each architecture.
var emulators = map[string]struct{ program, board, cpu, console string }{
	"amd64": {"qemu-system-x86_64", "pc", "qemu64,+aes,+pclmulqdq,+ssse3,+sse4.1,+sse4.2,+popcnt", "ttyS0"},
	"arm64": {"qemu-system-aarch64", "virt", "cortex-a72", "ttyAMA0"},
}

func (m *machine) boot() {
	emulator := emulators[m.arch]
	m.qemu = exec.Command(emulator.program, "-accel", "tcg", "-machine", emulator.board, "-cpu", emulator.cpu, "-smp", "1", "-m", "3072",
		"-nodefaults", "-display", "none", "-serial", "file:"+m.dir+"/console", "-device", "virtio-rng-pci",
		"-kernel", m.image+"/kernel", "-initrd", m.image+"/initrd", "-append", "root=/dev/vda loglevel=4 console="+emulator.console,
		"-drive", "file="+m.dir+"/disk.raw,format=raw,if=virtio", "-device", "virtio-net-pci,netdev=wire,romfile=",
		"-netdev", "user,id=wire,restrict=on,hostfwd=tcp:127.0.0.1:2222-:22,hostfwd=tcp:127.0.0.1:8080-:80")
	m.qemu.Stderr = os.Stderr
	if err := m.qemu.Start(); err != nil {
		m.Fatal(err)
	}
	m.await("systemctl is-system-running --wait")
}

// cutPower loses all that the machine has not written to its disk.
func (m *machine) cutPower() {
	_ = m.qemu.Process.Kill() // it may be off
	_ = m.qemu.Wait()
}

// powerOff returns once the machine has shut down by itself.
func (m *machine) powerOff() {
	_, _ = m.try(nil, "systemctl poweroff") // the connection may go first
	limit := time.AfterFunc(testTimeout, func() { _ = m.qemu.Process.Kill() })
	if err := m.qemu.Wait(); !limit.Stop() || err != nil {
		m.Fatalf("the machine did not power off: %v", err)
	}
}

func (m *machine) console() string {
	text, _ := os.ReadFile(m.dir + "/console")
	return string(text[max(0, len(text)-4<<10):])
}

func (m *machine) ssh(ctx context.Context, script string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, "ssh", "-F", "none", "-i", m.image+"/key", "-p", "2222", "-oBatchMode=yes", "-oLogLevel=ERROR",
		"-oConnectTimeout=20",
		"-oStrictHostKeyChecking=no", "-oUserKnownHostsFile=/dev/null", "-oKexAlgorithms=curve25519-sha256",
		"-oControlMaster=auto", "-oControlPersist=yes", "-oControlPath="+filepath.Join(os.TempDir(), "ssh"), "root@127.0.0.1", script)
	cmd.WaitDelay = time.Second
	return cmd
}

func (m *machine) try(input io.Reader, script string) (string, error) {
	ctx, cancel := context.WithTimeout(context.Background(), testTimeout)
	defer cancel()
	var output bytes.Buffer
	cmd := m.ssh(ctx, "exec 2>&1; set -eo pipefail\n"+script)
	cmd.Stdin, cmd.Stdout = input, &output
	err := cmd.Run()
	return strings.TrimSpace(output.String()), err
}

// run gives the output of a script that must succeed, and print each of the parts.
func (m *machine) run(script string, parts ...string) string {
	m.Helper()
	output, err := m.try(nil, script)
	if err != nil {
		m.Fatalf("%s: %v\n%s", script, err, output)
	}
	m.contains(output, parts...)
	return output
}

// show is run for what belongs in the report.
func (m *machine) show(script string, parts ...string) {
	m.Helper()
	m.Logf("$ %s\n%s", script, m.run(script, parts...))
}

// refused is run for a script that must fail.
func (m *machine) refused(script string, parts ...string) {
	m.Helper()
	output, err := m.try(nil, script)
	if err == nil {
		m.Fatalf("%s has succeeded:\n%s", script, output)
	}
	m.contains(output, parts...)
}

func (m *machine) contains(text string, parts ...string) {
	m.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			m.Fatalf("want %q in:\n%s", part, text)
		}
	}
}

// await runs a script until it succeeds.
func (m *machine) await(script string) string {
	m.Helper()
	for deadline := time.Now().Add(testTimeout / 3); ; time.Sleep(time.Second) {
		output, err := m.try(nil, script)
		if err == nil {
			return output
		}
		if time.Now().After(deadline) {
			m.Fatalf("gave up waiting for %s: %v\n%s", script, err, output)
		}
	}
}

func (m *machine) feed(input []byte, script string) {
	m.Helper()
	if output, err := m.try(bytes.NewReader(input), script); err != nil {
		m.Fatalf("%s: %v\n%s", script, err, output)
	}
}

// upload copies a file of .build/vm to root's home.
func (m *machine) upload(name string) {
	m.Helper()
	data, err := os.ReadFile(lab.Path(m, ".build/vm/"+name))
	if err != nil {
		m.Fatal(err)
	}
	m.feed(data, "cat >"+name)
}

func (m *machine) same(what, got, want string) {
	m.Helper()
	if got != want {
		m.Fatalf("%s has changed from\n%s\nto\n%s", what, want, got)
	}
}
