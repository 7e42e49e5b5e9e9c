package e2e

import (
	"bytes"
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/go-json-experiment/json"
	"github.com/opencontainers/go-digest"

	"github.com/zero/zero/client"
	"github.com/zero/zero/internal/image"
	"github.com/zero/zero/internal/must"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/test/lab"
)

// tenant is the deployer of a namespace, at the command line.
type tenant struct {
	*lab.Zero
	t                 *testing.T
	namespace, config string
}

func newTenant(t *testing.T, z *lab.Zero, namespace string) tenant {
	succeeds(t, z, "namespace", "create", namespace)
	var config api.ClientConfig
	must.Do(t, json.Unmarshal(must.Get(os.ReadFile(z.Host.Path(z.ConfigFile()))), &config))
	config.Token = strings.TrimSpace(succeeds(t, z, "token", "create", namespace, "--role", "deployer", "-n", namespace))
	path := filepath.Join(z.Dir, namespace+".json")
	must.Do(t, os.WriteFile(z.Host.Path(path), must.Get(json.Marshal(config)), 0o600))
	return tenant{z, t, namespace, path}
}

func (n tenant) run(input string, args ...string) string {
	n.t.Helper()
	result := n.CLIWithInput(input, slices.Concat([]string{"--config", n.config, "-n", n.namespace}, args)...)
	if result.Code != 0 {
		n.Fatalf("zero %s: %+v", strings.Join(args, " "), result)
	}
	return result.Stdout
}

// outcome runs a job, and gives its log, or else the reason why its image cannot be pulled.
func (n tenant) outcome(name, container string) (outcome string) {
	n.t.Helper()
	n.run(with(workload(name, container), `"kind": "job"`), "apply", "-", "--yes")
	n.Eventually(func() error {
		units := lab.Call(n.Zero, api.ListUnits, client.At(n.namespace, name), api.None{}).Units
		switch {
		case len(units) == 1 && units[0].State == api.UnitSucceeded:
			outcome = n.run("", "logs", name)
		case len(units) == 1 && strings.Contains(units[0].Reason, "cannot pull"):
			outcome = units[0].Reason
		default:
			return fmt.Errorf("the units are %+v", units)
		}
		return nil
	})
	return outcome
}

// pinned is a container as a plan would write it, had it found the digest in the repository.
func pinned(repository, digest string, more ...string) string {
	return ofImage(repository, "cat /ledger", append(more, fmt.Sprintf(`"resolved": {"image": %[1]q, "repository": %[1]q, "digest": %q,
		"architectures": ["amd64", "arm64"], "command": [], "args": [], "user": "0", "working_dir": "/", "stop_signal": "SIGTERM"}`,
		repository, digest))...)
}

// withWrongLayer is an archive of an image whose last layer is not the one that its configuration names.
func withWrongLayer(from image.Image) string {
	built := must.Get(image.Build(from))
	layer, manifest := &built.Blobs[len(from.Layers)-1], &built.Blobs[len(built.Blobs)-1]
	named := layer.Digest
	layer.Content = make([]byte, layer.Size)
	layer.Digest = digest.FromBytes(layer.Content)
	manifest.Content = bytes.Replace(manifest.Content, []byte(named), []byte(layer.Digest), 1)
	manifest.Digest = digest.FromBytes(manifest.Content)
	built.Root = manifest.Descriptor
	return string(must.Get(must.Get(built.Files(image.OCI)).Tar()))
}

func TestANodesCopyOfAnImageServesOnlyNamespacesThatCanGetIt(t *testing.T) {
	t.Parallel()
	host := lab.NewHost(t)
	registry := lab.StartRegistry(t, host)
	z := lab.Start(t, lab.Options{Host: host, Env: []string{"SSL_CERT_FILE=" + lab.RegistryCA(t)}})
	z.Push(lab.Busybox(t))
	shop, rival := newTenant(t, z, "shop"), newTenant(t, z, "rival")
	for _, each := range []tenant{shop, rival} {
		equal(t, "the cluster's image", each.outcome("common", shell("c", "echo common")), "common\n")
	}

	const login = `"pull_secret": "login"`
	private := lab.Busybox(t).With("team/app:1", image.Layer{"/ledger": {Text: "from the registry\n"}})
	private.Gzip = true
	name, pulled := registry.Push(private)
	repository := strings.TrimSuffix(name, ":1")
	shop.run(string(registry.PullSecret()), "secret", "set", "login")
	equal(t, "with the login", shop.outcome("pulled", ofImage(name, "cat /ledger", login)), "from the registry\n")

	own := lab.Busybox(t).With("ledger:1", image.Layer{"/ledger": {Text: "pushed\n"}})
	contains(t, shop.run(string(lab.Archive(t, image.OCI, own)), "image", "push", "-"), "Only the namespace shop")
	equal(t, "its own image", shop.outcome("pushed", ofImage("ledger:1", "cat /ledger")), "pushed\n")
	equal(t, "in the rival's list", strings.Contains(rival.run("", "image", "list"), "ledger"), false)

	z.Kill(lab.Agent)
	contains(t, rival.outcome("no-login", pinned(repository, pulled)), "cannot pull", "pull_secret")
	contains(t, rival.outcome("as-if-pulled", pinned(repository, must.Get(image.Build(own)).Root.Digest.String())), "cannot pull")
	rival.run(withWrongLayer(own), "image", "push", "-")
	contains(t, rival.outcome("wrong-layer", ofImage("ledger:1", "cat /ledger")), "does not match its digest")

	rival.run(string(registry.PullSecret()), "secret", "set", "login")
	equal(t, "with a login of its own", rival.outcome("login", pinned(repository, pulled, login)), "from the registry\n")
	rival.run(string(lab.Archive(t, image.OCI, own)), "image", "push", "-")
	equal(t, "with a copy of its own", rival.outcome("copy", ofImage("ledger:1", "cat /ledger")), "pushed\n")
	// The node remembers that, and does not ask the registry again.
	equal(t, "later", shop.outcome("later", pinned(repository, pulled)), "from the registry\n")
}

const webServer = `echo served | tee /data/page; httpd -p 8080 -h /data; ` + stay

// principalOf calls the API as a pod does: from its network, at ZAROZ_API_URL, with its token.
func principalOf(t *testing.T, z *lab.Zero, name, allow string) *client.Client {
	unit := serve(z, name, workload(name, shell("c", stay), `"principal": {"workloads": ["sandbox"], "allow": [`+allow+`]}`))[0]
	url, token, _ := strings.Cut(output(t, z, name, unit, "echo $ZAROZ_API_URL $(cat /zaroz/credentials/token)"), " ")
	caller := client.NewWithTLS(url, token, new(tls.Config))
	caller.HTTP().Transport.(*http.Transport).DialContext = z.Pod(unit).Dial
	t.Cleanup(caller.HTTP().CloseIdleConnections)
	return caller
}

// exchangeAll sends a stream some input, and gives all its output.
func exchangeAll(ctx context.Context, stream *client.Stream, input string) (output string, _ error) {
	defer stream.Close()
	if err := stream.Send(ctx, api.ChannelInput, []byte(input)); err != nil {
		return "", err
	}
	_ = stream.Send(ctx, api.ChannelInputEnd, nil) // the other side may have finished
	for {
		channel, data, err := stream.Receive(ctx)
		if err != nil || channel == api.ChannelResult {
			return output, err
		}
		output += string(data)
	}
}

func TestAPodUsesWhatItsPrincipalAllows(t *testing.T) {
	z := start(t)
	for _, name := range []string{"sandbox", "other"} {
		serve(z, name, stateful(name, shell("c", webServer, mountsData, `"readiness": {"tcp": {"port": 8080}}`), 16))
	}
	ctx, cancel := context.WithTimeout(t.Context(), 3*lab.Timeout)
	defer cancel()
	read := func(body io.ReadCloser, err error) (string, error) {
		if err != nil {
			return "", err
		}
		defer body.Close()
		data, err := io.ReadAll(body)
		return string(data), err
	}
	talk := func(caller *client.Client, route api.Route[api.None, api.Stream], target client.Target, input string) (string, error) {
		stream, err := caller.OpenStream(ctx, route, target)
		if err != nil {
			return "", err
		}
		return exchangeAll(ctx, stream, input)
	}
	// Each gives the workload's page, and debug is never allowed.
	uses := map[string]func(caller *client.Client, name string) (string, error){
		"logs": func(caller *client.Client, name string) (string, error) {
			return read(caller.Open(ctx, api.UnitLogs.Endpoint, lab.At(name, "0"), nil))
		},
		"exec": func(caller *client.Client, name string) (string, error) {
			return talk(caller, api.UnitExec, lab.At(name, "0").With("command", "sh").With("stdin", "true"), "cat /data/page")
		},
		"forward": func(caller *client.Client, name string) (string, error) {
			return talk(caller, api.UnitForward, lab.At(name, "0").With("port", "8080"), "GET /page HTTP/1.0\r\n\r\n")
		},
		"volumes": func(caller *client.Client, name string) (string, error) {
			return read(caller.Open(ctx, api.ExportVolume.Endpoint, lab.At(name+".0.data"), nil))
		},
		"debug": func(caller *client.Client, name string) (string, error) {
			return talk(caller, api.UnitDebug, lab.At(name, "0"), "")
		},
	}
	for _, allowed := range []string{"logs", "exec", "forward", "volumes"} {
		caller := principalOf(t, z, allowed, strconv.Quote(allowed))
		for what, use := range uses {
			for _, name := range []string{"sandbox", "other"} {
				got, err := use(caller, name)
				if what == allowed && name == "sandbox" {
					must.Do(t, err)
					contains(t, got, "served")
				} else if !api.Is(err, api.Forbidden) {
					t.Errorf("%s of %s, with %s allowed: got %q, %v", what, name, allowed, got, err)
				}
			}
		}
		_, err := client.Get(ctx, caller, api.GetWorkload, lab.At("sandbox"))
		equal(t, "its spec is refused", api.Is(err, api.Forbidden), true)
	}
}
