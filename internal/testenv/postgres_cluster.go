package testenv

import (
	"database/sql"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
)

var errNoPostgres = errors.New("PostgreSQL's pg_ctl is neither on PATH nor under /usr/lib/postgresql")

// Cluster is a throwaway PostgreSQL server on loopback.
type Cluster struct {
	programs, dir string
	port          int
	reservation   io.Closer // of the port, which a crashed server keeps too
	durable       bool
	owner         *syscall.SysProcAttr

	// The guard removes the cluster when its input ends, as it does however this process dies.
	guard    *exec.Cmd
	lifeline io.Closer
}

// StartCluster makes and starts a cluster. Unless durable, it turns fsync off.
func StartCluster(durable bool) (*Cluster, error) {
	return startCluster(durable, "initdb", "--username=postgres", "--auth=trust", "--encoding=UTF8", "--no-locale", "--no-sync")
}

// startCluster starts a server on the files that the given program makes.
func startCluster(durable bool, program string, args ...string) (_ *Cluster, err error) {
	c := &Cluster{durable: durable}
	if c.programs, err = findPostgres(); err != nil {
		return nil, err
	}
	if c.port, c.reservation, err = reservePort(rand.IntN(portCount)); err != nil {
		return nil, err
	}
	if c.dir, err = os.MkdirTemp("", "plugbus-postgres-"); err != nil {
		return nil, errors.Join(err, c.reservation.Close())
	}
	if err := c.startGuard(); err != nil {
		return nil, errors.Join(err, os.RemoveAll(c.dir), c.reservation.Close())
	}
	if err := c.run(program, args...); err != nil {
		return nil, errors.Join(err, c.Close())
	}
	if err := c.Start(); err != nil {
		return nil, errors.Join(err, c.Close())
	}
	return c, nil
}

func findPostgres() (string, error) {
	if debian, _ := filepath.Glob("/usr/lib/postgresql/*/bin/pg_ctl"); len(debian) > 0 {
		return filepath.Dir(debian[len(debian)-1]), nil
	}
	path, err := exec.LookPath("pg_ctl")
	if err != nil {
		return "", errNoPostgres
	}
	return filepath.Dir(path), nil
}

func (c *Cluster) startGuard() (err error) {
	if c.owner, err = clusterOwner(c.dir); err != nil {
		return err
	}
	c.guard = c.command("/bin/sh", "-c", `read -r _; "$0" stop --mode=immediate; cd / && rm -rf "$1"`, c.Program("pg_ctl"), c.dir)
	if c.lifeline, err = c.guard.StdinPipe(); err != nil {
		return err
	}
	return c.guard.Start()
}

// URL returns the address of the cluster's first database, for the driver "pgx".
func (c *Cluster) URL() string { return c.urlOf("postgres") }

func (c *Cluster) urlOf(database string) string {
	return fmt.Sprintf("postgres://postgres@127.0.0.1:%d/%s?sslmode=disable", c.port, database)
}

// Program returns the path of one of the server's programs, such as pg_dump.
func (c *Cluster) Program(name string) string { return filepath.Join(c.programs, name) }

// Start starts a stopped server, and waits until it takes connections.
func (c *Cluster) Start() error {
	log := filepath.Join(c.dir, "log")
	settings := fmt.Sprintf("-p %d -c listen_addresses=127.0.0.1 -c unix_socket_directories= -c max_connections=300 -c fsync=%t", c.port, c.durable)
	if err := c.run("pg_ctl", "start", "--log", log, "-o", settings); err != nil {
		text, _ := os.ReadFile(log)
		return fmt.Errorf("%w\n%s", err, text)
	}
	return nil
}

// Crash ends the server without a checkpoint, so that the next Start has to recover.
func (c *Cluster) Crash() error { return c.run("pg_ctl", "stop", "--mode=immediate") }

// Close ends the server and deletes its files.
func (c *Cluster) Close() error {
	return errors.Join(c.lifeline.Close(), c.guard.Wait(), c.reservation.Close())
}

func (c *Cluster) command(path string, args ...string) *exec.Cmd {
	cmd := exec.Command(path, args...)
	cmd.Dir, cmd.SysProcAttr = c.dir, c.owner
	cmd.Env = append(os.Environ(), "PGDATA="+filepath.Join(c.dir, "data"))
	return cmd
}

func (c *Cluster) run(program string, args ...string) error {
	if output, err := c.command(c.Program(program), args...).CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w\n%s", program, err, output)
	}
	return nil
}

func (c *Cluster) exec(statement string) error {
	db, err := sql.Open("pgx", c.URL())
	if err != nil {
		return err
	}
	_, err = db.Exec(statement)
	return errors.Join(err, db.Close())
}
