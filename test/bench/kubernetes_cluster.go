package main

import (
	"crypto/rand"
	"crypto/rsa"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
)

const (
	apiServer = "https://" + hostAddress + ":6443"
	podSubnet = "10.98.0.0/16"
)

// The kubelet would write these for the whole machine, so it gets files that already say what it wants.
const maskKernelSettings = `
mask() { echo "$2" >"mask.${1##*/}"; if [ -e "/proc/sys/$1" ]; then mount --bind "mask.${1##*/}" "/proc/sys/$1"; fi; }
mask kernel/panic 10
mask kernel/panic_on_oops 1
mask kernel/keys/root_maxbytes 25000000
mask kernel/keys/root_maxkeys 1000000
mask vm/overcommit_memory 1
mask vm/panic_on_oom 0
`

const criConfig = `[plugins."io.containerd.cri.v1.images"]
pinned_images = {sandbox = %q}
[plugins."io.containerd.cri.v1.runtime"]
enable_cdi = false
restrict_oom_score_adj = true
cni = {bin_dirs = [%q], conf_dir = %q}
[plugins."io.containerd.cri.v1.runtime".containerd.runtimes.runc]
runtime_type = "io.containerd.runc.v2"
options = {BinaryName = %q}
`

const cniConfig = `{"cniVersion": "1.0.0", "name": "bench", "plugins": [
	{"type": "bridge", "isDefaultGateway": true, "ipam": {"type": "host-local", "subnet": %q}}]}`

const kubeconfig = `{"apiVersion": "v1", "kind": "Config", "current-context": "bench",
	"clusters": [{"name": "bench", "cluster": {"server": %q, "certificate-authority": %q}}],
	"users": [{"name": "bench", "user": {"token": %q}}],
	"contexts": [{"name": "bench", "context": {"cluster": "bench", "user": "bench"}}]}`

const kubeletConfig = `{"apiVersion": "kubelet.config.k8s.io/v1beta1", "kind": "KubeletConfiguration",
	"kubeAPIQPS": 5000, "kubeAPIBurst": 10000, "maxPods": %d, "volumePluginDir": %q,
	"cgroupDriver": "cgroupfs", "failCgroupV1": false, "failSwapOn": false, "oomScoreAdj": 0, "resolvConf": "",
	"imageGCHighThresholdPercent": 100, "evictionHard": {"memory.available": "100Mi"}}`

const proxyConfig = `{"apiVersion": "kubeproxy.config.k8s.io/v1alpha1", "kind": "KubeProxyConfiguration",
	"mode": "nftables", "nftables": {"minSyncPeriod": "1ms"}, "clusterCIDR": %q, "oomScoreAdj": 0, "conntrack": {"maxPerCore": 0},
	"clientConnection": {"kubeconfig": %q, "qps": 5000, "burst": 10000}}`

// startKubernetes starts a cluster of one node. Its one user is in system:masters, whose requests are never queued.
func startKubernetes(t *trial) side {
	k := &kubernetesSide{t: t, token: rand.Text(), changed: make(chan struct{}, 1), pods: map[string]pod{}}
	t.shell(maskKernelSettings)
	cni := filepath.Dir(t.write("cni/bench.conflist", cniConfig, podSubnet))
	t.startContainerd(".build/containerd-cri", fmt.Sprintf(criConfig, pauseImage, filepath.Join(t.peers, "lib/cni"), cni, t.ociRuntime),
		"k8s.io", t.helloArchive, t.pauseArchive)

	key, err := rsa.GenerateKey(rand.Reader, 2048)
	t.must(err)
	keyFile := t.write("accounts.key", "%s",
		pem.EncodeToMemory(&pem.Block{Type: "RSA PRIVATE KEY", Bytes: x509.MarshalPKCS1PrivateKey(key)}))
	certificate := t.file("certificates/apiserver.crt")
	t.daemon(t.peer("etcd"), "--data-dir", t.file("etcd"))
	t.daemon(t.peer("kube-apiserver"), "--etcd-servers=http://127.0.0.1:2379", "--advertise-address="+hostAddress,
		"--cert-dir="+filepath.Dir(certificate), "--token-auth-file="+t.write("tokens.csv", "%s,bench,1,system:masters\n", k.token),
		"--service-account-issuer=bench", "--service-account-key-file="+keyFile, "--service-account-signing-key-file="+keyFile,
		"--service-cluster-ip-range=10.97.0.0/16",
		"--feature-gates=SizeBasedListCostEstimate=false", // with this etcd it only fails, again and again
	).Await(func() error { return k.connect(certificate) })

	config := t.write("kubeconfig", kubeconfig, apiServer, certificate, k.token)
	unthrottled := []string{"--kubeconfig=" + config, "--kube-api-qps=5000", "--kube-api-burst=10000", "--leader-elect=false",
		"--secure-port=0"}
	t.daemon(t.peer("kube-scheduler"), unthrottled...)
	controllers := t.daemon(t.peer("kube-controller-manager"),
		append(unthrottled, "--service-account-private-key-file="+keyFile, "--flex-volume-plugin-dir="+t.file("plugins"))...)
	t.daemon(t.peer("kubelet"), "--kubeconfig="+config, "--node-ip="+hostAddress,
		"--config="+t.write("kubelet.json", kubeletConfig, 2*k.mostPods(), t.file("plugins")),
	).Await(func() error {
		node, err := k.call(http.MethodGet, "/api/v1/nodes/bench", "")
		if err == nil && (!strings.Contains(node, "KubeletReady") || strings.Contains(node, `"taints"`)) {
			err = errors.New("the node is not ready")
		}
		return err
	})
	t.daemon(t.peer("kube-proxy"), "--config="+t.write("proxy.json", proxyConfig, podSubnet, config)).Await(func() error {
		return runToEnd(t.command("nft", "list", "table", "ip", "kube-proxy"))
	})
	controllers.Await(func() error {
		_, err := k.call(http.MethodGet, "/api/v1/namespaces/default/serviceaccounts/default", "")
		return err
	})
	go k.watch()
	t.must(k.create(workload))
	return k
}

// connect trusts the certificate that the API server has made for itself, and asks whether it is ready.
func (k *kubernetesSide) connect(certificate string) error {
	text, err := os.ReadFile(certificate)
	if err != nil {
		return err
	}
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(text)
	if k.http != nil {
		k.http.CloseIdleConnections()
	}
	k.http = &http.Client{Transport: &http.Transport{
		DialContext: k.t.host.Dial, TLSClientConfig: &tls.Config{RootCAs: roots}, MaxIdleConnsPerHost: max(k.t.Clients, k.t.Pool),
		DisableCompression: true,
	}}
	_, err = k.call(http.MethodGet, "/readyz", "")
	return err
}
