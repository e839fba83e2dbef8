//go:build unix

package conformance_test

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/signal"
	"slices"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/plugbus/plugbus/bus"
	"github.com/plugbus/plugbus/bus/internal/notify"
	"github.com/plugbus/plugbus/bus/natsstore"
	"github.com/plugbus/plugbus/bus/sqlstore"
)

// This file is the program that the crash tests run. It is the test binary again, with its settings in childVariable.

const (
	childVariable = "PLUGBUS_TEST_CRASH_CHILD"
	panicText     = "a goroutine panics on purpose"
	// companyWait covers the second by which a process on JetStream may take over one module before another.
	companyWait = 1200 * time.Millisecond
)

func TestMain(m *testing.M) {
	if text := os.Getenv(childVariable); text != "" {
		if err := runChild(text); err != nil {
			fmt.Println(err)
			os.Exit(1)
		}
		return
	}
	_ = flag.Set("test.parallel", "16") // the tests mostly wait for leases to run out, but each child costs CPU to start
	m.Run()
}

// job is an event that says what its handlers do.
type job struct {
	Name, Key string
	Modules   []string // the others ignore it
	Takes     time.Duration
	Panics    bool
	Company   int // before the panic it waits for that many other attempts, unless it is made to run alone
}

var jobs = bus.NewTopic[job]("job").KeyedBy(func(j job) string { return j.Key })

var modules = []string{"billing", "mail"}

// settings is what a child is told.
type settings struct {
	Store   address
	Publish []job // before the bus starts
	Hang    bool  // handlers never return
	Groups  grouping
	KillAt  string // the point at which it sends itself SIGKILL
	Hurry   bool   // after SIGTERM, Stop does not wait for them
}

// address is how any process reaches a store.
type address struct{ Driver, Source, NATS string }

// open returns a bus on the store, and a function that closes its connections.
func (a address) open(ctx context.Context, log io.Writer) (*bus.Bus, func(), error) {
	db, err := sql.Open(a.Driver, a.Source)
	if err != nil {
		return nil, nil, err
	}
	return a.openOn(ctx, db, log)
}

func (a address) openOn(ctx context.Context, db *sql.DB, log io.Writer) (_ *bus.Bus, disconnect func(), err error) {
	db.SetMaxOpenConns(4) // the children of all tests share one PostgreSQL server
	var conn *nats.Conn
	var store bus.Store
	if a.NATS == "" {
		store, err = sqlstore.Open(ctx, db, sqlstore.Options{})
	} else if conn, err = nats.Connect(a.NATS); err == nil {
		store, err = natsstore.Open(ctx, conn, db, natsstore.Options{Partitions: 4})
	}
	if err != nil {
		return nil, nil, err
	}
	b, err := bus.New(bus.Options{Store: store, Logger: slog.New(slog.NewTextHandler(log, nil))})
	return b, func() {
		conn.Close()
		_ = db.Close()
	}, err
}

// runChild handles jobs until none is left, or until SIGTERM. The end of the process closes its connections.
func runChild(text string) error {
	var c child
	if err := json.Unmarshal([]byte(text), &c.settings); err != nil {
		return err
	}
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin) // the pipe closes when the test's process ends
		os.Exit(1)
	}()
	ctx, cancel := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer cancel()
	db, err := sql.Open(c.Store.Driver, c.Store.Source)
	if err != nil {
		return err
	}
	b, _, err := c.Store.openOn(ctx, db, os.Stdout)
	if err != nil {
		return err
	}
	if c.Groups == "" {
		err = c.subscribe(ctx, b)
	} else {
		err = c.subscribeInGroups(ctx, b, db)
	}
	if err != nil {
		return err
	}
	if err := c.publish(ctx, b); err != nil {
		return err
	}
	if err := b.Start(ctx); err != nil {
		return err
	}
	if err := awaitEmptyQueues(ctx, b); err != nil && ctx.Err() == nil {
		return err
	}
	if !c.Hurry {
		return b.Stop(context.Background())
	}
	if err := b.Stop(ctx); !errors.Is(err, context.Canceled) {
		return errors.Join(errors.New("no handler was left behind"), err)
	}
	return nil
}

// awaitEmptyQueues is a Flush that seldom asks the store. Many children wait for a lease to run
// out at once, and under the race detector their Flushes would leave no CPU for the others' heartbeats.
func awaitEmptyQueues(ctx context.Context, b *bus.Bus) error {
	hasBacklog := func(client bus.Stats) bool { return client.Backlog > 0 }
	for notify.Sleep(ctx, 500*time.Millisecond) {
		clients, err := b.Stats(ctx)
		if err == nil && !slices.ContainsFunc(clients, hasBacklog) { // like Flush, it waits through errors
			break
		}
	}
	return b.Flush(ctx)
}

type child struct {
	settings
	mu      sync.Mutex
	running int
}

func (c *child) subscribe(ctx context.Context, b *bus.Bus) error {
	for _, module := range modules {
		client, err := b.NewClient(module, bus.ClientOptions{Workers: 4})
		if err != nil {
			return err
		}
		_, err = bus.Subscribe(ctx, client, jobs, func(_ context.Context, e bus.Event[job]) error {
			if slices.Contains(e.Payload.Modules, module) {
				c.handle(module, e.Payload)
			}
			return nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func (c *child) publish(ctx context.Context, b *bus.Bus) error {
	client, err := b.NewClient("source", bus.ClientOptions{})
	if err != nil {
		return err
	}
	publisher, err := bus.NewPublisher(client, jobs)
	if err != nil {
		return err
	}
	for _, j := range c.Publish {
		if err := publisher.Publish(ctx, j); err != nil {
			return err
		}
	}
	return nil
}

func (c *child) handle(module string, j job) {
	fmt.Println(began(module, j.Name))
	c.addRunning(1)
	defer c.addRunning(-1)
	if j.Panics && !c.Hang {
		for start := time.Now(); c.addRunning(0) <= j.Company && time.Since(start) < companyWait; {
			time.Sleep(time.Millisecond)
		}
		go panic(panicText)
	}
	if j.Panics || c.Hang {
		select {}
	}
	time.Sleep(j.Takes)
	fmt.Println(ended(module, j.Name))
}

func (c *child) addRunning(n int) int {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.running += n
	return c.running
}

// The lines that a child prints.
func began(module, name string) string { return fmt.Sprintf("%s began %q", module, name) }
func ended(module, name string) string { return fmt.Sprintf("%s ended %q", module, name) }
