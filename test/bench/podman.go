package main

import (
	"fmt"
	"path/filepath"
	"strconv"
)

const podmanConfig = `[containers]
default_ulimits = []
log_driver = "k8s-file"
seccomp_profile = %[1]q

[engine]
cgroup_manager = "cgroupfs"
events_logger = "none"
infra_image = %[2]q
runtime = %[3]q
conmon_path = [%[4]q]
helper_binaries_dir = [%[5]q]

[network]
firewall_driver = "nftables"
network_config_dir = %[6]q
`

const podmanStorage = `[storage]
driver = "overlay"
graphroot = %q
runroot = "/run/containers/storage"
`

func startPodman(t *trial) side {
	// It loads only the benchmark's own archives.
	t.write(".config/containers/policy.json", `{"default": [{"type": "insecureAcceptAnything"}]}`)
	env := []string{
		"CONTAINERS_CONF=" + t.write("containers.conf", podmanConfig, filepath.Join(t.peers, "share/containers/seccomp.json"),
			pauseImage, t.ociRuntime, t.peer("conmon"), filepath.Join(t.peers, "lib/podman"), t.file("networks")),
		"CONTAINERS_STORAGE_CONF=" + t.write("storage.conf", podmanStorage, t.file("storage")),
	}
	run := func(args ...string) error {
		cmd := t.command(t.peer("podman"), args...)
		cmd.Env = append(cmd.Env, env...)
		return runToEnd(cmd)
	}
	t.must(run("load", "--input", t.helloArchive))
	t.must(run("load", "--input", t.pauseArchive))
	t.must(run("network", "create", "--disable-dns", "--subnet", unmanagedSubnet.String(), "bench"))

	name := func(pod int) string { return fmt.Sprint("pod", pod) }
	return &unmanaged{
		t: t, cli: run,
		start: func(pod int) error {
			ids := fmt.Sprintf("0:%d:%d", firstHostID(pod), podIDs)
			// podman run --pod new:NAME would be one command, but it cannot give the pod an ID map.
			if err := run("pod", "create", "--network", "bench", "--ip", unmanagedAddress(pod).String(), "--uidmap", ids, "--gidmap", ids,
				name(pod)); err != nil {
				return err
			}
			return run("run", "--detach", "--pod", name(pod), "--memory", fmt.Sprint(memoryMiB, "m"), "--cpus", strconv.Itoa(cpus),
				"--security-opt", "no-new-privileges", "--pull", "never", helloImage)
		},
		stop: func(pod int) error { return run("pod", "rm", "--force", name(pod)) },
	}
}
