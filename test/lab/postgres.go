package lab

import (
	"fmt"
	"io/fs"
	"maps"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/zero/zero/internal/image"
	"github.com/zero/zero/test/lab/sealed"
)

// What PostgreSQL runs as, and where its image keeps its data.
const (
	PostgresID   = 70
	PostgresData = "/var/lib/postgresql/data"
)

// PostgresScript makes a database in $PGDATA if there is none, and serves it on port 5432 to the user postgres, with no password.
const PostgresScript = `set -e
if [ ! -s "$PGDATA/PG_VERSION" ]; then
	initdb --username postgres --auth trust --locale C --data-checksums --no-sync --wal-segsize 4
	echo 'host all all all trust' >>"$PGDATA/pg_hba.conf"
	sync -f "$PGDATA"
fi
exec postgres -c listen_addresses='*' -c unix_socket_directories= -c jit=off "$@"`

// postgresFiles finds Debian's packages, and the folder of their programs among them.
func postgresFiles(t T) (root, programs string) {
	t.Helper()
	root = Path(t, ".build/debian/postgresql")
	found, _ := filepath.Glob(root + "/usr/lib/postgresql/*/bin")
	if len(found) == 0 {
		t.Fatalf("%s has no PostgreSQL: remove it, and run make debian", root)
	}
	return root, strings.TrimPrefix(found[0], root)
}

// Postgres is postgres:lab. It runs PostgresScript as PostgresID, declares a VOLUME at PostgresData, and has psql and the other tools.
func Postgres(t T) image.Image {
	t.Helper()
	_, programs := postgresFiles(t)
	postgres := debian(t, "postgres:lab", "postgresql", image.Layer{
		"/etc/passwd": {Text: fmt.Sprintf("root:x:0:0::/root:/bin/sh\npostgres:x:%d:%[1]d::/tmp:/bin/sh\n", PostgresID)},
		PostgresData:  {Mode: fs.ModeDir | 0o700, UID: PostgresID, GID: PostgresID},
	})
	// Its just-in-time compiler is two thirds of its size.
	maps.DeleteFunc(postgres.Layers[1], func(name string, _ image.File) bool {
		return strings.Contains(name, "libLLVM") || strings.Contains(name, "libz3") || strings.Contains(name, "/bitcode")
	})
	postgres.Config = image.Config{
		Entrypoint: []string{"sh", "-c", PostgresScript, "postgres"}, User: "postgres", StopSignal: "SIGINT",
		Volumes: map[string]struct{}{PostgresData: {}},
		Env:     []string{"PATH=" + programs + ":/usr/bin", "PGDATA=" + PostgresData, "PGHOST=127.0.0.1", "PGUSER=postgres"},
	}
	return postgres
}

// PostgresOnHost lets the same PostgreSQL run on a host, outside any pod. The function that it returns prepares a program,
// such as psql or a shell for PostgresScript, to run as nobody with PostgreSQL's programs in its PATH.
func PostgresOnHost(t T, host *sealed.Host) func(program string, args ...string) *exec.Cmd {
	t.Helper()
	const shown = "/run/postgresql-files" // nobody may have no way into the repository
	root, programs := postgresFiles(t)
	if output, err := host.Command("mount", "--bind", "-o", "X-mount.mkdir", root, shown).CombinedOutput(); err != nil {
		t.Fatalf("mounting %s: %v: %s", root, err, output)
	}
	libraries, _ := filepath.Glob(root + "/usr/lib/*-linux-gnu")
	return func(program string, args ...string) *exec.Cmd {
		return host.Command("setpriv", slices.Concat([]string{
			"--reuid", "65534", "--regid", "65534", "--clear-groups", "env", "--chdir", "/", "HOME=/", "LC_ALL=C", "PGUSER=postgres",
			"PATH=" + shown + programs + ":/usr/bin:/bin", "LD_LIBRARY_PATH=" + shown + strings.TrimPrefix(libraries[0], root), program,
		}, args)...)
	}
}
