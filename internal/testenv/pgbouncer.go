package testenv

import (
	"fmt"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

const pgBouncerPatience = time.Minute

// PgBouncer puts a pooler in transaction mode before the database at the URL,
// until the test ends, and returns the URL to use instead. Each setting is a line
// of its configuration. pgx needs [ExecMode] at the end of that URL.
func PgBouncer(t testing.TB, database string, settings ...string) string {
	t.Helper()
	program, err := exec.LookPath("pgbouncer")
	if err != nil {
		program, err = exec.LookPath("/usr/sbin/pgbouncer") // not on the PATH of Debian's ordinary users
	}
	if err != nil {
		Missing(t, "PgBouncer", "install it, as with apt-get install pgbouncer")
	}
	address, err := url.Parse(database)
	require.NoError(t, err)

	port := Port(t)
	config := fmt.Sprintf(pgBouncerConfig, address.Port(), port, strings.Join(settings, "\n"))
	require.Contains(t, runPgBouncer(t, program, config), pgBouncerReady)
	address.Host = fmt.Sprint("127.0.0.1:", port)
	return address.String()
}

// ExecMode keeps pgx from preparing statements on a connection that it shares.
const ExecMode = "&default_query_exec_mode=exec"

const pgBouncerReady = "process up"

const pgBouncerConfig = `[databases]
* = host=127.0.0.1 port=%s user=postgres
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = %d
unix_socket_dir =
auth_type = any
pool_mode = transaction
%s
`

// runPgBouncer returns the program's log, once it is ready or has failed.
func runPgBouncer(t testing.TB, program, config string) string {
	t.Helper()
	dir, err := os.MkdirTemp("", "plugbus-pgbouncer-") // its user could not enter the parent of t.TempDir
	require.NoError(t, err)
	defer os.RemoveAll(dir)
	file := filepath.Join(dir, "pgbouncer.ini")
	require.NoError(t, os.WriteFile(file, []byte(config), 0o644))

	// The shell ends the program when its input ends, as it does however this process dies.
	var log Log
	guard := exec.Command("/bin/sh", "-c", `"$0" "$1" & read -r _; kill -9 $!; wait`, program, file)
	guard.Stderr = &log
	guard.SysProcAttr, err = clusterOwner(dir)
	require.NoError(t, err)
	lifeline, err := guard.StdinPipe()
	require.NoError(t, err)
	require.NoError(t, guard.Start())
	t.Cleanup(func() {
		require.NoError(t, lifeline.Close())
		require.NoError(t, guard.Wait())
	})
	require.Eventually(t, func() bool { return log.Count(pgBouncerReady)+log.Count("FATAL") > 0 }, pgBouncerPatience, 10*time.Millisecond)
	return log.String()
}
