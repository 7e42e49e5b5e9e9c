package main

import (
	"fmt"
	"io"
	"slices"
	"strconv"
	"time"

	"golang.org/x/sys/unix"

	"github.com/zero/zero/internal/image"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/test/lab"
)

const boxImage = "docker.io/library/box:1"

// box is Busybox, with a web server as its program.
func (t *trial) box() image.Image {
	box := lab.Busybox(t).With(boxImage, image.Layer{"/www/ready": {Text: "ready"}})
	box.Config.Cmd = []string{"httpd", "-f", "-p", strconv.Itoa(helloPort), "-h", "/www"}
	return box
}

// applyBox stores a workload of keyed units, which have room for two files of the benchmark's size.
func (z *zeroSide) applyBox() {
	z.zero.Push(z.t.box())
	z.zero.Apply(fmt.Sprintf(`{"name": "box", "settings": {"replicas": 0}, "pod": {"listens": [{"name": "http", "port": %d}],
		"containers": [{"name": "box", "image": %q, "stop": {"signal": "SIGKILL"}, "limits": {"cpu": %d, "disk_mib": %d}}]}}`,
		helloPort, boxImage, cpus, 3*z.t.DataMiB+64))
}

func (z *zeroSide) createBox(key string) {
	lab.Call(z.zero, api.CreateUnit, lab.At("box"), api.NewUnit{Key: key})
}

func (z *zeroSide) runInBox(key string, command ...string) {
	out, err := z.zero.Client.Unit("default", "box", key).Run(z.t.ctx, api.NewCommand{Command: command})
	z.t.must(err)
	z.t.expect("the exit code of "+command[0], *out.ExitCode, 0)
}

// commandOfTrue times a command in a container that has had one before.
func commandOfTrue(t *trial) {
	var run func()
	switch side := t.side.(type) {
	case *zeroSide:
		side.applyBox()
		side.createBox("a")
		run = func() { side.runInBox("a", "true") }
	case *unmanaged:
		t.must(side.cli("load", "--input", t.write("box.tar", "%s", lab.Archive(t, image.OCI, t.box()))))
		ids := fmt.Sprintf("0:%d:%d", firstHostID(0), podIDs)
		t.must(side.cli("run", "--detach", "--name", "box", "--network", "none", "--uidmap", ids, "--gidmap", ids,
			"--pull", "never", boxImage))
		t.Cleanup(func() { t.must(side.cli("rm", "--force", "--time", "0", "box")) })
		run = func() { t.must(side.cli("exec", "box", "true")) }
	}
	run()
	t.rest()
	for range 30 * t.rounds {
		time.Sleep(20 * time.Millisecond)
		t.record("command", milliseconds(run))
	}
}

// firstCommand times a new unit's first command, in turn with a cold start of the same pod.
func firstCommand(t *trial) {
	z := t.side.(*zeroSide)
	z.applyBox()
	took := map[string][]float64{}
	sample := func(row string, helpers int, use func(key string)) {
		key := fmt.Sprint(row, "-", len(took[row]))
		time.Sleep(200 * time.Millisecond) // for the last pod's clean-up
		took[row] = append(took[row], milliseconds(func() {
			z.createBox(key)
			use(key)
		}))
		t.expect("helpers after "+row, len(slices.DeleteFunc(z.zero.PodProcesses(), isNoHelper)), helpers)
		lab.Call(z.zero, api.DeleteUnit, lab.At("box", key), api.None{})
		z.zero.WaitUnits("box", "to be gone", func(units []api.Unit) bool { return len(units) == 0 })
	}
	for range 5*t.rounds + 1 {
		sample("command-cold", 0, func(string) {
			unit := z.zero.WaitUnit("box", "to have an address", func(u api.Unit) bool { return u.Address.IsValid() })
			t.must(t.awaitAnswer(unit.Address))
		})
		sample("command-first", 1, func(key string) { z.runInBox(key, "true") })
	}
	for row := range took {
		took[row] = took[row][1:] // the first has unpacked the image
		for _, each := range took[row] {
			t.record(row, each)
		}
	}
	t.record("command-added", max(0.1, median(took["command-first"])-median(took["command-cold"])))
}

func isNoHelper(p lab.Process) bool { return !slices.Contains(p.Args, "--helper") }

// helperCPU is the milliseconds of CPU that the pods' helpers have used, without that of their commands.
func (t *trial) helperCPU() (total float64) {
	for _, p := range slices.DeleteFunc(lab.Processes(t.host), isNoHelper) {
		var own unix.Timespec
		if unix.ClockGettime(cpuClock(p.PID), &own) == nil { // an error means that it has just ended
			total += float64(own.Nano()) / 1e6
		}
	}
	return total
}

// fileStreams moves one file each way by zero cp, in turn with zero exec of cat.
func fileStreams(t *trial) {
	z := t.side.(*zeroSide)
	z.applyBox()
	z.createBox("a")
	z.runInBox("a", "dd", "if=/dev/zero", "of=/data", "bs=1M", "count="+strconv.Itoa(t.DataMiB))
	size := t.DataMiB << 20
	read := func(args ...string) float64 {
		var out counter
		took := z.timeOutput(&out, args...)
		t.expect("bytes from "+args[0], out.bytes, size)
		return took
	}
	write := func(args ...string) float64 {
		took := z.timeStreams(io.LimitReader(zeros{}, int64(size)), io.Discard, args...)
		z.runInBox("a", "sh", "-ec", fmt.Sprintf("[ $(stat -c %%s /copy) = %d ]; rm /copy", size))
		return took
	}
	for range t.rounds {
		byExec, byFiles := read("exec", "box", "--", "cat", "/data"), read("cp", "box:/data", "-")
		t.record("files-read", byFiles)
		t.record("files-read-share", byExec/byFiles)
		byExec, byFiles = write("exec", "box", "-i", "--", "sh", "-c", "cat >/copy"), write("cp", "-", "box:/copy")
		t.record("files-write", byFiles)
		t.record("files-write-share", byExec/byFiles)
	}
}

type zeros struct{}

func (zeros) Read(buffer []byte) (int, error) {
	clear(buffer)
	return len(buffer), nil
}
