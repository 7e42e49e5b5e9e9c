package lab

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"

	"github.com/zero/zero/internal/must"

	"github.com/zero/zero/test/lab/sealed"
)

// Database is Debian's PostgreSQL on a host, for control's store.
// It listens on port 5432 of all the host's addresses, and on a socket in Dir.
type Database struct {
	Dir string

	t       T
	host    *sealed.Host
	command func(program string, args ...string) *exec.Cmd
	server  *Daemon
	made    atomic.Int32
}

// StartDatabase starts a new PostgreSQL, which is killed when the test ends.
func StartDatabase(t T, host *sealed.Host) *Database {
	t.Helper()
	d := &Database{Dir: filepath.Join(host.Dir, "postgresql"), t: t, host: host, command: PostgresOnHost(t, host)}
	const nobody = 65534
	must.Do(t, os.Mkdir(d.Dir, 0o755))
	must.Do(t, os.Chown(d.Dir, nobody, nobody))
	d.Start()
	return d
}

// Start starts it again after Crash, and waits until it takes connections.
func (d *Database) Start() {
	d.t.Helper()
	server := d.command("env", "PGDATA="+filepath.Join(d.Dir, "data"), "sh", "-c", PostgresScript, "postgres", "-c",
		"unix_socket_directories="+d.Dir)
	d.server = StartDaemon(d.t, server, filepath.Join(d.host.Dir, "postgresql.log"))
	d.server.Await(func() error { return d.command("pg_isready", "--quiet", "--host", d.Dir).Run() })
}

// Crash ends it with no checkpoint, so that the next start must recover.
func (d *Database) Crash() {
	d.t.Helper()
	must.Do(d.t, d.server.cmd.Process.Signal(syscall.SIGQUIT))
	<-d.server.ended
}

// SQL runs a statement in a database as its superuser, and gives the output.
func (d *Database) SQL(t T, database, statement string) string {
	t.Helper()
	output, err := d.command("psql", "--host", d.Dir, "--no-psqlrc", "--quiet", "--tuples-only", "--no-align", "--command", statement,
		database).CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v: %s", statement, err, output)
	}
	return strings.TrimSpace(string(output))
}

// Create makes an empty database, owned by a role of the same name that has no privileges, and gives that name.
func (d *Database) Create(t T) (name string) {
	t.Helper()
	name = fmt.Sprint("zero", d.made.Add(1))
	d.SQL(t, "postgres", "CREATE ROLE "+name+" LOGIN")
	d.SQL(t, "postgres", "CREATE DATABASE "+name+" OWNER "+name)
	return name
}

// URL names one of its databases at an address or, if that is Dir, from any host.
func (d *Database) URL(name, address string) string {
	return "postgres:///" + name + "?user=" + name + "&host=" + address
}

// StartPooler puts Debian's PgBouncer before one of its databases, and gives a URL for each of the pool modes session and transaction.
func (d *Database) StartPooler(t T, name string) (session, transaction string) {
	t.Helper()
	const config = `[databases]
session = host=%[1]s dbname=%[2]s user=%[2]s pool_mode=session
transaction = host=%[1]s dbname=%[2]s user=%[2]s pool_mode=transaction
[pgbouncer]
unix_socket_dir = %[1]s
listen_port = 6432
auth_type = any
user = nobody
`
	root, file := Path(t, ".build/debian/pgbouncer"), filepath.Join(d.Dir, "pgbouncer.ini")
	must.Do(t, os.WriteFile(file, fmt.Appendf(nil, config, d.Dir, name), 0o644))
	libraries, _ := filepath.Glob(root + "/usr/lib/*-linux-gnu")
	pooler := d.host.Command("env", "LD_LIBRARY_PATH="+strings.Join(libraries, ":"), root+"/usr/sbin/pgbouncer", file)
	StartDaemon(t, pooler, filepath.Join(d.host.Dir, "pgbouncer.log")).Await(func() error {
		return d.command("pg_isready", "--quiet", "--host", d.Dir, "--port", "6432", "--dbname", "session").Run()
	})
	return d.URL("session", d.Dir) + "&port=6432", d.URL("transaction", d.Dir) + "&port=6432"
}

// Output is its log.
func (d *Database) Output() string { return d.server.Output() }
