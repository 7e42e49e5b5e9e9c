//go:build vm

package vm

import (
	"fmt"
	"regexp"
	"strings"
)

const (
	profiles = "/sys/kernel/security/apparmor/profiles"
	// hostProfile is for a path that the machine and the images have in common.
	hostProfile = `echo 'profile by-path /usr/bin/busybox flags=(attach_disconnected) { file, signal, }' | apparmor_parser --skip-cache`

	labelJob = `{"name": "%s", "kind": "job", "settings": {"nodes": {"place": "one"}},
		"pod": {"containers": [{"name": "main", "image": "busybox:lab", "command": ["cat", "/proc/self/attr/current"]}]}}`
	nestedJob = `{"name": "nested", "kind": "job", "settings": {"nodes": {"place": "one"}}, "pod": {"nested": true,
		"containers": [{"name": "main", "image": "busybox:lab",
			"command": ["unshare", "-r", "-m", "-p", "-f", "--mount-proc", "cat", "/proc/self/attr/current"]}]}}`
	// Each container is ready only if its probe is confined.
	confinedProbe = `"readiness": {"exec": {"command": ["grep", "-q", "^zero.*(enforce)", "/proc/self/attr/current"]},
		"timeout_seconds": 60}`
	confined = `{"name": "confined", "settings": {"nodes": {"place": %q}}, "pod": {"containers": [
		{"name": "plain", "image": "busybox:lab", "reaper": true,
			"command": ["sh", "-c", "cat /proc/self/attr/current; sleep 10000"], %[2]s},
		{"name": "setuid", "image": "privileged:lab", "user": "www-data", "allow_setuid": true, "reaper": true,
			"command": ["sh", "-c", "sudo -n cat /proc/self/attr/current; sleep 10000"], %[2]s}]}}`
)

var podLabel = regexp.MustCompile(`^zero\.[0-9a-f]{12} \(enforce\)$`)

func appArmor(m *machine) {
	m.run(hostProfile)
	m.checkConfinement("one", "crun")
	m.feed([]byte(nestedJob), "zero apply - --yes --wait")
	m.await(`zero logs nested | grep -F '.nested (enforce)'`)
	m.run("zero delete --yes --wait nested")

	// Without the parser, the profile cannot come back once it is gone. Pods still run, and the machine's profile attaches.
	m.run("aa-remove-unknown; " + hostProfile + "; mv /sbin/apparmor_parser /root/")
	m.show("zero doctor | grep AppArmor", "warning", "apparmor_parser is missing")
	m.same("the label without a profile", m.labelOfAJob("bare"), "by-path (enforce)")

	m.run("mv /root/apparmor_parser /sbin/")
	m.checkLabel(m.labelOfAJob("mended"))
}

func (m *machine) labelOfAJob(name string) string {
	m.Helper()
	m.feed(fmt.Appendf(nil, labelJob, name), "zero apply - --yes --wait")
	label := m.await("zero logs " + name + " | grep .")
	m.run("zero delete --yes --wait " + name)
	return label
}

// checkConfinement looks at the first process, a probe and a command, with no_new_privs and without.
func (m *machine) checkConfinement(place, ociRuntime string) {
	m.Helper()
	m.apply(fmt.Sprintf(confined, place, confinedProbe))
	for container, parts := range map[string][]string{
		"plain":  {"NoNewPrivs:\t1"},
		"setuid": {"NoNewPrivs:\t0", "Uid:\t0\t0"},
	} {
		m.checkLabel(m.await("zero logs confined --container " + container + " | grep enforce"))
		command := "zero exec confined --container " + container + " -- "
		if container == "setuid" {
			command += "sudo -n "
		}
		label, _, _ := strings.Cut(m.run(command+"cat /proc/self/attr/current /proc/self/status", parts...), "\n")
		m.checkLabel(label)
	}
	seen := m.run("zero debug confined --container plain -- cat /proc/self/attr/current /proc/1/cmdline", "sleep")
	debugger, _, _ := strings.Cut(seen, "\n")
	m.checkLabel(debugger)
	node := strings.TrimSuffix(strings.TrimPrefix(m.run("zero logs confined --container plain"), "zero."), " (enforce)")
	m.run("cat $(find /run/zero/"+node+"/containerd -name runtime -type f)", ociRuntime)
	m.run("zero delete confined --yes --wait")
}

func (m *machine) checkLabel(label string) {
	m.Helper()
	if !podLabel.MatchString(label) {
		m.Fatalf("a process of a pod has the AppArmor label %q", label)
	}
}
