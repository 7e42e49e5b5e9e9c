//go:build interop

package interop

import (
	"fmt"
	"net/http"
	"net/http/httputil"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/zero/zero/internal/must"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/test/lab"
	"github.com/zero/zero/test/lab/sealed"
)

// garage is a real S3 server, with the bucket backups, on a host of its own. Other hosts reach it on their loopback, through front.
type garage struct {
	t      *testing.T
	host   *sealed.Host
	daemon *lab.Daemon
	front  *lab.StorageFront
}

// The server's region is not the default, so control must learn it.
var garageLocation = api.BackupLocation{
	URL: "s3:http://" + lab.StorageAddress + "/backups/zero", AccessKeyID: "GK" + strings.Repeat("1", 24),
	SecretAccessKey: strings.Repeat("2", 64),
}

var garageVariables = []string{"AWS_ACCESS_KEY_ID=" + garageLocation.AccessKeyID, "AWS_SECRET_ACCESS_KEY=" + garageLocation.SecretAccessKey}

func startGarage(t *testing.T) *garage {
	g := &garage{t: t, host: lab.NewHost(t)}
	must.Do(t, os.WriteFile(g.config(), fmt.Appendf(nil, `metadata_dir = "%s/meta"
data_dir = "%[1]s/data"
db_engine = "sqlite"
replication_factor = 1
rpc_bind_addr = "127.0.0.1:3901"
rpc_public_addr = "127.0.0.1:3901"
rpc_secret = "%s"
[s3_api]
s3_region = "garage"
api_bind_addr = "%s"
`, g.host.Dir, strings.Repeat("3", 64), lab.StorageAddress), 0o600))
	g.start()
	node, _, _ := strings.Cut(g.admin("node", "id", "--quiet"), "@")
	g.admin("layout", "assign", "--zone", "here", "--capacity", "1G", node)
	g.admin("layout", "apply", "--version", "1")
	g.admin("bucket", "create", "backups")
	g.admin("key", "import", "--yes", garageLocation.AccessKeyID, garageLocation.SecretAccessKey)
	g.admin("bucket", "allow", "--read", "--write", "backups", "--key", garageLocation.AccessKeyID)
	g.front = lab.NewStorageFront(&httputil.ReverseProxy{
		Transport: &http.Transport{DialContext: g.host.Dial},
		Rewrite:   func(r *httputil.ProxyRequest) { r.Out.URL.Scheme, r.Out.URL.Host = "http", lab.StorageAddress },
		// A client of a server that has died gets no answer.
		ErrorHandler: func(http.ResponseWriter, *http.Request, error) { panic(http.ErrAbortHandler) },
	})
	return g
}

func (g *garage) config() string  { return filepath.Join(g.host.Dir, "garage.toml") }
func (g *garage) program() string { return lab.Path(g.t, ".build/interop/bin/garage") }

func (g *garage) start() {
	g.daemon = lab.StartDaemon(g.t, g.host.Command(g.program(), "-c", g.config(), "server"), filepath.Join(g.host.Dir, "garage.log"))
	g.daemon.Await(func() error {
		conn, err := g.host.Dial(g.t.Context(), "tcp", lab.StorageAddress)
		if err != nil {
			return err
		}
		conn.Close()
		return g.host.Command(g.program(), "-c", g.config(), "status").Run()
	})
}

func (g *garage) kill() {
	must.Do(g.t, syscall.Kill(g.daemon.PID(), syscall.SIGKILL))
	g.daemon.Wait()
}

func (g *garage) admin(args ...string) string {
	g.t.Helper()
	return lab.Run(g.t, g.host.Command(g.program(), append([]string{"-c", g.config()}, args...)...))
}
