package compose

import (
	"strings"
)

// rule says what becomes of a key. The zero rule leaves it to the code that converts it.
type rule struct {
	// note says why the key has no effect.
	note string
	// refusal applies to every value but the accepted ones, which are in lower case.
	refusal  string
	accepted []string
}

// ruleSet holds rules by the patterns of keys, in which * is any name and [] any item of a list.
type ruleSet map[string]rule

func (r ruleSet) hasUnder(pattern string) bool {
	for other := range r {
		if strings.HasPrefix(other, pattern+".") {
			return true
		}
	}
	return false
}

func (r ruleSet) covers(pattern string) bool {
	_, found := r[pattern]
	return found || r.hasUnder(pattern)
}

// section adds rules for the keys under one prefix. Each method takes keys with spaces between them.
type section struct {
	rules  ruleSet
	prefix string
}

func (s section) add(keys string, r rule) {
	for key := range strings.FieldsSeq(keys) {
		s.rules[s.prefix+key] = r
	}
}

func (s section) convert(keys string)   { s.add(keys, rule{}) }
func (s section) note(keys, why string) { s.add(keys, rule{note: why}) }

func (s section) refuse(keys, why string, accepted ...string) {
	s.add(keys, rule{refusal: why, accepted: accepted})
}

const noLabels = "Zero keeps no labels, and no proxy or updater that reads Docker's will see this"

func keyRules() ruleSet {
	rules := ruleSet{}
	top := section{rules, ""}
	top.convert("name version include")
	top.refuse("jobs", "is not converted; write a spec with the kind job or cron_job for each")
	top.refuse("models services.*.models services.*.provider", "needs a plugin of Docker's; run what it provides as a service of its own")
	processRules(section{rules, "services.*."})
	isolationRules(section{rules, "services.*."})
	resourceRules(section{rules, "services.*."})
	deployRules(section{rules, "services.*.deploy."})
	networkRules(section{rules, "services.*."}, section{rules, "networks.*."})
	storageRules(section{rules, "services.*."}, top)
	return rules
}

func processRules(s section) {
	s.convert("image build command entrypoint environment env_file user working_dir init stop_signal stop_grace_period " +
		"restart scale profiles extends depends_on.*.condition depends_on.*.required healthcheck.test healthcheck.disable " +
		"healthcheck.interval healthcheck.timeout healthcheck.retries healthcheck.start_period")
	s.note("healthcheck.start_interval", "Zero checks many times a second until the first pass")
	s.note("depends_on.*.restart", "a workload is not restarted with those that it waits for; use `zero restart`")
	s.note("labels label_file annotations", noLabels)
	s.note("pull_policy pull_refresh_after", "each plan pins the image that its tag names at that time")
	s.note("platform", "each node runs the image of its own architecture")
	s.note("attach develop", "it steers Docker's command line")
	s.note("tty stdin_open", "the process has no terminal and an empty standard input, so a bare shell exits; use `zero exec -it`")
	s.add("logging.driver", rule{
		note:     "`zero logs` reads each container's log, which limits.log_mib bounds",
		accepted: []string{"json-file", "local", "journald", "none"},
		refusal:  "Zero sends logs nowhere; remove it and use `zero logs`, or run a log shipper as a daemon that mounts node_logs",
	})
	s.note("logging.options", s.rules[s.prefix+"logging.driver"].note)
	s.refuse("pre_start", "is not converted; remove it, and add a container with the role init to the spec")
	s.refuse("post_start pre_stop", "Zero runs no hooks; do it in the entry point, or in a service that depends on this one")
	s.refuse("umask", "Zero sets no umask; set it in the entry point")
	s.refuse("group_add", "a container has its user's groups from the image; add the group there, or use user: USER:GROUP")
}

func isolationRules(s section) {
	s.refuse("privileged", "no pod has the host's privileges; remove it if root and sudo inside the container are enough", "false")
	s.refuse("use_api_socket", dockerSocketAdvice, "false")
	s.refuse("cap_add.[]", "a container has Docker's default capabilities and no more; remove it if the program can do without",
		"audit_write", "chown", "dac_override", "fowner", "fsetid", "kill", "mknod", "net_bind_service", "net_raw", "setfcap", "setgid",
		"setpcap", "setuid", "sys_chroot")
	s.note("cap_drop", "root keeps Docker's default capabilities, which reach nothing outside the pod's user namespace")
	s.note("read_only", "the root filesystem is writable, and each restart discards what was written to it")
	s.convert("security_opt")
	s.refuse("devices device_cgroup_rules gpus deploy.resources.reservations.devices deploy.resources.reservations.generic_resources",
		"no pod has the host's devices or GPUs; remove it if the program can do without, or run it outside Zero and reach it by a cidr")
	s.refuse("pid", "no pod sees other processes; `zero top` shows what pods use, and `zero debug` a container's processes")
	s.refuse("ipc uts cgroup", "only the containers of one pod share namespaces; remove it, and put both in one spec's pod.containers",
		"private", "shareable")
	s.refuse("userns_mode", "each pod has a user namespace of its own, and volumes keep the IDs that the container sees; remove it")
	s.refuse("runtime isolation", "every pod runs under the node's own runtime, runc or crun, with no GPU; remove it", "runc", "crun",
		"default")
	s.refuse("credential_spec", "is for Windows, and Zero runs Linux containers; use secrets")
	s.convert("sysctls")
}

func resourceRules(s section) {
	s.convert("cpus cpu_quota cpu_period mem_limit mem_reservation pids_limit shm_size ulimits.nofile")
	s.note("cpu_shares cpu_count cpu_percent cpuset cgroup_parent", "limits.cpu and limits.cpu_reserved share out a node's cores")
	s.note("memswap_limit mem_swappiness ulimits.memlock", "pods never swap, so turn off a program's own locking of its memory")
	s.note("oom_kill_disable oom_score_adj", "under pressure, pods above their limits.memory_reserved_mib are killed first")
	s.note("ulimits.nproc", "limits.processes bounds a container's processes")
	s.note("ulimits.core", "a container has the node's limit on core dumps")
	s.note("blkio_config storage_opt", "disks are not throttled, and limits.disk_mib bounds the writable layer")
	s.refuse("ulimits.* cpu_rt_period cpu_rt_runtime",
		"Zero does not set this limit; remove it, or lower it with ulimit in the entry point")
}

func deployRules(s section) {
	s.convert("replicas restart_policy.condition restart_policy.max_attempts resources.limits.cpus resources.limits.memory " +
		"resources.limits.pids resources.reservations.cpus resources.reservations.memory")
	s.note("labels", noLabels)
	s.note("restart_policy.delay restart_policy.window", "restarts wait 1 s, doubling to 60 s")
	s.note("update_config rollback_config", "pods are replaced one by one; see settings.rollout and `zero rollback`")
	s.note("endpoint_mode", "a workload's name has one address, which is balanced over its ready units")
	s.note("placement", "as under Compose; settings.nodes and settings.spread place pods")
	s.refuse("mode", "is for Swarm; remove it, and give the spec the kind daemon or job", "replicated")
}

func networkRules(s, network section) {
	s.convert("expose links container_name hostname network_mode extra_hosts dns networks.*.aliases " +
		"ports.[].target ports.[].published ports.[].host_ip ports.[].name ports.[].mode")
	s.refuse("ports.[].protocol", "Zero carries tcp and udp only", "tcp", "udp")
	s.note("ports.[].app_protocol", "it is a hint that nothing reads")
	s.note("dns_opt", "a pod's resolver has fixed options")
	s.note("mac_address networks.*.mac_address networks.*.interface_name networks.*.priority networks.*.gw_priority networks.*.driver_opts",
		"a pod has one routed interface, which Zero sets up")
	s.refuse("networks.*.ipv4_address networks.*.ipv6_address networks.*.link_local_ips",
		"Zero chooses addresses; remove it, and reach the service by its name, whose address is stable")
	s.refuse("networks.*.use_service_name_alias", "a workload always has its name; remove it", "true")
	s.refuse("dns_search", "a pod has no search list; remove it, and use full names")
	s.refuse("domainname", "a pod has no domain name of its own; put the full name in hostname")
	s.refuse("external_links", "names a container outside the project; remove it, and add a connects entry with its workload and namespace")

	network.convert("name internal external")
	network.note("labels", noLabels)
	network.note("ipam driver_opts attachable", "Zero chooses addresses, and each pod's connects say what it reaches")
	network.note("enable_ipv6", "pods have IPv4 only")
	network.refuse("enable_ipv4", "pods have IPv4 only; remove it", "true")
	network.refuse("driver", "no pod is on the host's network; publish ports, and reach the LAN by a cidr in connects", "bridge", "overlay")
}

func storageRules(s, top section) {
	s.convert("tmpfs volumes.[].source volumes.[].target volumes.[].read_only volumes.[].bind.create_host_path volumes.[].tmpfs.size")
	s.refuse("volumes.[].type", "Zero mounts volumes, files and scratch; use a named volume", "volume", "bind", "tmpfs")
	s.note("volumes.[].consistency volumes.[].bind.selinux volumes.[].bind.propagation volumes.[].bind.recursive",
		"nothing is shared with the host")
	s.note("volumes.[].tmpfs.mode", "a scratch directory belongs to the container's user, and anyone may write to it")
	s.note("volumes.[].volume.labels", noLabels)
	s.refuse("volumes.[].volume.nocopy", "a new volume always starts with the image's files at its path; remove it", "false")
	s.refuse("volumes.[].volume.subpath volumes.[].image", "Zero mounts whole volumes; use a named volume for each path")
	s.refuse("volumes_from", "only the other image knows all its volumes; mount the same named volumes in both services")
	for _, kind := range []string{"secrets", "configs"} {
		s.convert(kind + ".[].source " + kind + ".[].target " + kind + ".[].mode")
		s.note(kind+".[].uid "+kind+".[].gid", "the file belongs to the container's user, and every user may read it")
		object := section{top.rules, kind + ".*."}
		object.convert("name file environment content external")
		object.note("labels", noLabels)
		object.refuse("driver driver_opts template_driver", "Zero has no drivers and no templates; give the content as a file")
	}
	const local = "a volume is a disk on a node; remove this, and bring the data in with `zero volume import`"
	volume := section{top.rules, "volumes.*."}
	volume.convert("name external")
	volume.note("labels", noLabels)
	volume.refuse("driver", local, "local")
	volume.refuse("driver_opts.*", local)
	s.refuse("volume_driver", local, "local")
}
