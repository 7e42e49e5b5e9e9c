package e2e

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/zero/zero/client"
	"github.com/zero/zero/internal/image"
	"github.com/zero/zero/internal/must"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/test/lab"
)

// keptRoots is the workload box, whose units keep their roots and have a second volume at /work.
func keptRoots(image string, more ...string) string {
	container := object(fmt.Sprintf(`"name": "c", "image": %q, "command": ["sleep", "100000"], "reaper": true, "allow_setuid": true,
		"root": {"volume": "root"}, "mounts": [{"volume": "work", "path": "/work"}]`, image), more...)
	return with(workload("box", container, `"volumes": {"root": {"size_mib": 64}, "work": {"size_mib": 16}}`),
		`"stateful": true`, `"settings": {"replicas": 0}`)
}

func inBox(t *testing.T, z *lab.Zero, key, script string) string {
	t.Helper()
	return output(t, z, "box", z.WaitKey("box", key, "ready", func(u api.Unit) bool { return u.State == api.UnitReady }), script)
}

// awaitVolumes waits until the namespace has the volumes of these names, and no other.
func awaitVolumes(t *testing.T, z *lab.Zero, want string) {
	t.Helper()
	z.Eventually(func() error {
		list, err := client.Get(t.Context(), z.Client, api.ListVolumes, client.At("default"))
		var names []string
		for _, v := range list.Volumes {
			names = append(names, v.Name)
		}
		if got := strings.Join(names, " "); err == nil && got != want {
			return fmt.Errorf("the volumes are %q, not %q", got, want)
		}
		return err
	})
}

const (
	installDeb = `mkdir -p /tmp/greet/DEBIAN /tmp/greet/usr/bin; cd /tmp/greet
		printf 'Package: greet\nVersion: 1\nArchitecture: all\nMaintainer: lab\nDescription: greets\n' >DEBIAN/control
		printf '#!/bin/sh\necho hello\n' >usr/bin/greet; printf '#!/bin/sh\necho configured >/etc/greet\n' >DEBIAN/postinst
		chmod 755 usr/bin/greet DEBIAN/postinst; /usr/bin/dpkg-deb --root-owner-group -Zgzip --build . /tmp/greet.deb
		sudo /usr/bin/dpkg --force-bad-path --install /tmp/greet.deb`
	// These are the three changes to an image's files that an overlay records with marks of its own.
	changeImage = `sudo rm /opt/cat; sudo mv /etc/skel /etc/renamed; sudo rm -r /etc/motd.d; sudo mkdir /etc/motd.d`
	showChanges = `greet; cat /etc/greet; dpkg-query --show greet; stat -c %u /usr/bin/greet /tmp/greet.deb
		ls /opt /etc/renamed /etc/motd.d`
	changes = "hello\nconfigured\ngreet\t1\n0\n33\n/etc/motd.d:\n\n/etc/renamed:\nprofile\n\n/opt:"
)

func TestAPackageInstalledInASandboxOutlivesAStopAndIsInItsForks(t *testing.T) {
	z := start(t, "--keep-unused-images", "1s")
	z.Push(lab.Dpkg(t, "first"))
	z.Apply(keptRoots("dpkg:lab"))
	succeeds(t, z, "unit", "start", "box", "alice", "--label", "owner=alice", "--user-data", `"hers"`)
	hostIDs := inBox(t, z, "alice", "cat /proc/self/uid_map")
	inBox(t, z, "alice", installDeb+"; "+changeImage+"; echo notes >/work/file")
	succeeds(t, z, "unit", "stop", "box", "alice", "--wait")

	// The workload moves on. Another image comes and goes, which shows that collection has passed over the one beneath the root.
	layers := func() []string { return must.Get(filepath.Glob(z.Dir + "/node/containerd/*overlayfs/snapshots/*")) }
	beneath := layers()
	z.Push(lab.Dpkg(t, "second"))
	z.Apply(keptRoots("dpkg:lab", `"env": {"ADDED": "later"}`))
	z.Push(lab.Busybox(t).With("busybox:lab", image.Layer{"/other": {Text: "other"}}))
	proveAlive(z, "passing")
	z.Eventually(func() error {
		if left := layers(); !slices.Equal(left, beneath) {
			return fmt.Errorf("the node has the layers %v, not %v", left, beneath)
		}
		return nil
	})

	succeeds(t, z, "unit", "start", "box", "bob", "--from", "alice", "--delete-volumes", "--wait")
	succeeds(t, z, "unit", "start", "box", "alice")
	for _, key := range []string{"alice", "bob"} {
		equal(t, "what "+key+" has", inBox(t, z, key, showChanges), changes)
		equal(t, "what "+key+" runs", inBox(t, z, key, "echo $(cat /etc/version /work/file /etc/hostname) $ADDED"),
			"firstnotes box-"+key+" later")
	}
	if inBox(t, z, "alice", "cat /proc/self/uid_map") == hostIDs {
		t.Errorf("the new pod has the same host IDs: %s", hostIDs)
	}
	bob := must.Get(client.Get(t.Context(), z.Client, api.GetUnit, lab.At("box", "bob")))
	if bob.From != "alice" || len(bob.Labels) > 0 || strings.Contains(string(bob.UserData), "hers") {
		t.Errorf("the fork is %+v", bob)
	}

	// A running unit is forked at one instant: it writes each number to its root first, and then to its other volume.
	inBox(t, z, "bob", `setsid sh -c 'i=0; while :; do i=$((i+1)); echo $i >>/tmp/count; echo $i >>/work/count; done' >/dev/null 2>&1 &
		until [ -s /work/count ]; do sleep 0.01; done`)
	succeeds(t, z, "unit", "start", "box", "carol", "--from", "bob", "--ttl", "1h", "--on-expiry", "delete", "--wait")
	succeeds(t, z, "unit", "delete", "box", "bob", "--yes")
	if ahead := inBox(t, z, "carol", "echo $(($(wc -l </tmp/count) - $(wc -l </work/count)))"); ahead != "0" && ahead != "1" {
		t.Errorf("the fork's root is %s writes ahead of its other volume", ahead)
	}
	inBox(t, z, "alice", "test ! -e /tmp/count")
	fails(t, z.CLI("unit", "start", "box", "alice", "--from", "carol"), "only a new one can be a fork")

	// An export has the overlay's marks too.
	importing(z, "box.carol.root", succeeds(t, z, "volume", "export", "box.carol.root", "-"))
	equal(t, "what carol has after an import", inBox(t, z, "carol", showChanges), changes)

	succeeds(t, z, "volume", "clone", "box.alice.work", "other.0.data")
	contains(t, succeeds(t, z, "volume", "export", "other.0.data", "-"), "notes")
	succeeds(t, z, "unit", "reset", "box", "alice", "--yes", "--wait")
	equal(t, "after a reset", inBox(t, z, "alice", "test ! -e /usr/bin/greet; cat /etc/version /work/file"), "secondnotes")

	succeeds(t, z, "unit", "update", "box", "carol", "--ttl", "1s")
	succeeds(t, z, "unit", "delete", "box", "alice", "--yes", "--wait")
	awaitVolumes(t, z, "box.alice.root box.alice.work other.0.data")
	equal(t, "directories on the node", len(volumeFiles(z, "*")), 3)
}

func TestAKeptRootTrustsNothingInItsVolume(t *testing.T) {
	z := start(t, "--oci-runtime", "runc")
	z.Apply(keptRoots("busybox:lab", `"user": "4321"`))
	succeeds(t, z, "unit", "start", "box", "a")
	inBox(t, z, "a", "echo kept >/tmp/file; ! dd if=/dev/zero of=/tmp/large bs=1M count=100")
	succeeds(t, z, "restart", "box", "--wait")
	equal(t, "a full root in the next pod", inBox(t, z, "a", "rm /tmp/large; cat /tmp/file; grep -c ^4321: /etc/passwd"), "kept\n1")

	outside := filepath.Join(z.Host.Dir, "outside")
	linked := lab.Shell(t, z.Host, fmt.Sprintf("mkdir -p %s/files; cd %[1]s; ln -s %[1]s/files upper; tar -c upper", outside))
	equal(t, "the import's exit code", importing(z, "box.a.root", linked).Code, 0)
	z.WaitKey("box", "a", "refused", func(u api.Unit) bool { return strings.Contains(u.Reason, "upper in it is not a directory") })
	equal(t, "written outside the volume", len(must.Get(filepath.Glob(outside+"/files/*"))), 0)
}
