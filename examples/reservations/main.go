// Command reservations takes reservations that expire unless they are paid, sums
// them up every night, and shows both on a live page. For two replicas, start it
// again with another -addr and the same -db.
package main

import (
	"context"
	"database/sql"
	"flag"
	"fmt"
	"log"
	"net"
	"net/http"
	"strings"
	"time"
	_ "time/tzdata" // for machines without zone files

	_ "github.com/jackc/pgx/v5/stdlib"
	"go.uber.org/fx"
	_ "modernc.org/sqlite"

	"github.com/plugbus/plugbus/bus"
	"github.com/plugbus/plugbus/bus/buscron"
	"github.com/plugbus/plugbus/bus/busfx"
	"github.com/plugbus/plugbus/bus/sqlstore"
	"github.com/plugbus/plugbus/examples/reservations/internal/booking"
	"github.com/plugbus/plugbus/examples/reservations/internal/live"
	"github.com/plugbus/plugbus/examples/reservations/internal/summary"
)

type config struct {
	addr, database string
	hold           time.Duration
	nightly        buscron.Schedule
}

func main() {
	c := config{nightly: buscron.Schedule{Topic: summary.NightlyTopic, Zone: summary.Zone}}
	flag.StringVar(&c.addr, "addr", "127.0.0.1:8080", "the address to listen on")
	flag.StringVar(&c.database, "db", "reservations.db", "a SQLite file, or a postgres:// URL")
	flag.StringVar(&c.nightly.Cron, "nightly", "0 3 * * *", "the summary's cron schedule, in "+summary.Zone)
	flag.DurationVar(&c.hold, "hold", 30*time.Second, "how long a reservation waits for its payment")
	flag.Parse()
	fx.New(app(c)).Run()
}

// app is one replica.
func app(c config) fx.Option {
	return fx.Options(
		fx.Supply(c, booking.Hold(c.hold)),
		fx.Provide(openDatabase, storeEvents, newServer),
		busfx.Register(
			booking.Module,
			summary.Module,
			live.Module,
			buscron.Module("cron", c.nightly),
		),
		fx.Invoke(serve), // last, so that it starts after the bus and stops before it
	)
}

func openDatabase(lifecycle fx.Lifecycle, c config) (*sql.DB, error) {
	driver, source, connections := "pgx", c.database, 10
	if !strings.HasPrefix(source, "postgres://") && !strings.HasPrefix(source, "postgresql://") {
		driver, connections = "sqlite", 1 // its writers do not queue, so let them wait in the pool
		source += "?_pragma=busy_timeout(5000)&_pragma=journal_mode(WAL)&_pragma=synchronous(FULL)&_txlock=immediate"
	}
	db, err := sql.Open(driver, source)
	if err != nil {
		return nil, err
	}
	db.SetMaxOpenConns(connections)
	db.SetMaxIdleConns(connections)
	lifecycle.Append(fx.StopHook(db.Close))
	return db, nil
}

// storeEvents keeps events and timers in the database, where the replicas share them.
func storeEvents(db *sql.DB) (bus.Options, error) {
	store, err := sqlstore.Open(context.Background(), db, sqlstore.Options{})
	return bus.Options{Store: store}, err
}

func newServer(c config, bookings *booking.Service, page *live.Service) *http.Server {
	mux := http.NewServeMux()
	bookings.Routes(mux)
	page.Routes(mux)
	server := &http.Server{Addr: c.addr, Handler: http.NewCrossOriginProtection().Handler(mux), ReadTimeout: 5 * time.Second}
	server.RegisterOnShutdown(page.Close) // Shutdown waits for requests, and a stream never ends by itself
	return server
}

func serve(lifecycle fx.Lifecycle, server *http.Server) {
	start := func() error {
		listener, err := net.Listen("tcp", server.Addr)
		if err != nil {
			return fmt.Errorf("%w; choose another -addr", err)
		}
		server.Addr = listener.Addr().String() // port 0 has become a real one
		log.Printf("open http://%s", server.Addr)
		go func() { _ = server.Serve(listener) }() // until Shutdown
		return nil
	}
	lifecycle.Append(fx.StartStopHook(start, server.Shutdown))
}
