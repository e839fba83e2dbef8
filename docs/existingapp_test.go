package docs_test

import (
	"context"
	"errors"
	"net"
	"net/http"
	"net/http/httptest"
	"strconv"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/jackc/pgx/v5/stdlib"
	"github.com/stretchr/testify/require"

	"github.com/plugbus/plugbus/bus"
	"github.com/plugbus/plugbus/bus/buspgx"
	"github.com/plugbus/plugbus/bus/bustest"
	"github.com/plugbus/plugbus/bus/sqlstore"
	"github.com/plugbus/plugbus/internal/testenv"
)

type SeatBooked struct{ Seat string }

var SeatBookedTopic = bus.NewTopic[SeatBooked]("seat-booked")

// runApp serves until ctx ends. The caller closes the pool afterwards.
func runApp(ctx context.Context, pool *pgxpool.Pool, address string) (err error) {
	db := stdlib.OpenDBFromPool(pool) // borrows the pool's connections
	defer db.Close()
	store, err := sqlstore.Open(ctx, db, sqlstore.Options{}) // makes the tables plugbus_*
	if err != nil {
		return err
	}
	b, err := bus.New(bus.Options{Store: store})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, inTenSeconds(b.Stop)) }()

	office, err := wireModules(b, pool)
	if err != nil {
		return err
	}
	if err := b.Start(ctx); err != nil {
		return err
	}

	server := &http.Server{Addr: address, Handler: office, ReadHeaderTimeout: 10 * time.Second}
	failed := make(chan error, 1)
	go func() { failed <- server.ListenAndServe() }()
	select {
	case err := <-failed:
		return err
	case <-ctx.Done():
		return inTenSeconds(server.Shutdown)
	}
}

// inTenSeconds gives stop a new context, since the app's has ended.
func inTenSeconds(stop func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(context.Background(), 10*time.Second)
	defer cancel()
	return stop(ctx)
}

var (
	BoxOfficeManifest = bus.NewManifest("box-office", bus.Publishes(SeatBookedTopic))
	InvoicingManifest = bus.NewManifest("invoicing", buspgx.SubscribesTx(SeatBookedTopic, (*Invoicing).onSeatBooked))
)

func wireModules(b *bus.Bus, pool *pgxpool.Pool) (*BoxOffice, error) {
	invoicing, err := b.Register(InvoicingManifest)
	if err != nil {
		return nil, err
	}
	if err := invoicing.Bind(&Invoicing{pool: pool}); err != nil {
		return nil, err
	}
	office, err := b.Register(BoxOfficeManifest)
	if err != nil {
		return nil, err
	}
	booked, err := bus.NewPublisher(office, SeatBookedTopic)
	return &BoxOffice{pool: pool, booked: booked}, err
}

type BoxOffice struct {
	pool   *pgxpool.Pool
	booked *bus.Publisher[SeatBooked]
}

func (o *BoxOffice) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if err := o.Book(r.Context(), r.FormValue("seat")); err != nil {
		http.Error(w, "not booked", http.StatusConflict)
	}
}

func (o *BoxOffice) Book(ctx context.Context, seat string) error {
	tx, err := o.pool.Begin(ctx)
	if err != nil {
		return err
	}
	defer func() { _ = tx.Rollback(ctx) }()

	if _, err := tx.Exec(ctx, `INSERT INTO bookings (seat) VALUES ($1)`, seat); err != nil {
		return err
	}
	return commitWith(ctx, tx, func(ctx context.Context) error { // was: return tx.Commit(ctx)
		return o.booked.Publish(ctx, SeatBooked{Seat: seat})
	})
}

// commitWith commits tx together with the events that publish sends.
func commitWith(ctx context.Context, tx pgx.Tx, publish func(context.Context) error) error {
	return buspgx.Join(ctx, func(ctx context.Context, within buspgx.Within) error {
		if err := within(tx, func() error { return publish(ctx) }); err != nil {
			return err
		}
		return tx.Commit(ctx)
	})
}

func (o *BoxOffice) BookInTransact(ctx context.Context, seat string) error {
	return buspgx.Transact(ctx, o.pool, func(ctx context.Context, tx pgx.Tx) error {
		if _, err := tx.Exec(ctx, `INSERT INTO bookings (seat) VALUES ($1)`, seat); err != nil {
			return err
		}
		return o.booked.Publish(ctx, SeatBooked{Seat: seat})
	})
}

func withSerializableTx(ctx context.Context, pool *pgxpool.Pool, work func(context.Context, pgx.Tx) error) error {
	return buspgx.Join(ctx, func(ctx context.Context, within buspgx.Within) error {
		return pgx.BeginTxFunc(ctx, pool, pgx.TxOptions{IsoLevel: pgx.Serializable}, func(tx pgx.Tx) error {
			return within(tx, func() error { return work(ctx, tx) })
		})
	})
}

type Invoicing struct{ pool *pgxpool.Pool }

// DB tells the bus where to begin the handler's transaction.
func (i *Invoicing) DB() *pgxpool.Pool { return i.pool }

func (i *Invoicing) onSeatBooked(ctx context.Context, tx pgx.Tx, e bus.Event[SeatBooked]) error {
	_, err := tx.Exec(ctx, `INSERT INTO invoices (seat) VALUES ($1)`, e.Payload.Seat)
	return err
}

// boxOfficePool has one connection, so code that needs a second hangs. A seat that is booked twice fails at the commit.
func boxOfficePool(t *testing.T) *pgxpool.Pool {
	pool, err := pgxpool.New(t.Context(), testenv.PostgresURL(t)+"&pool_max_conns=1")
	require.NoError(t, err)
	t.Cleanup(pool.Close)
	_, err = pool.Exec(t.Context(), `CREATE TABLE bookings (seat text UNIQUE DEFERRABLE INITIALLY DEFERRED); CREATE TABLE invoices (seat text)`)
	require.NoError(t, err)
	return pool
}

func invoicedSeats(t *testing.T, pool *pgxpool.Pool) (seats string) {
	_ = pool.QueryRow(t.Context(), `SELECT string_agg(seat, ' ' ORDER BY seat) FROM invoices`).Scan(&seats) // NULL leaves it empty
	return seats
}

func TestAnExistingAppInvoicesEachCommittedBookingAcrossARestart(t *testing.T) {
	t.Parallel()
	pool := boxOfficePool(t)
	address := net.JoinHostPort("127.0.0.1", strconv.Itoa(testenv.Port(t)))
	book := func(seat string) (status int) {
		request := httptest.NewRequestWithContext(t.Context(), http.MethodPost, "http://"+address+"/?seat="+seat, nil)
		request.RequestURI, request.Close = "", true
		response, err := http.DefaultClient.Do(request)
		if err != nil {
			return 0
		}
		defer response.Body.Close()
		return response.StatusCode
	}

	for _, run := range []struct{ seat, invoiced string }{{"A1", "A1"}, {"B2", "A1 B2"}} {
		ctx, signal := context.WithCancel(t.Context())
		ended := make(chan error, 1)
		go func() { ended <- runApp(ctx, pool, address) }()

		require.Eventually(t, func() bool { return book(run.seat) == http.StatusOK }, time.Minute, 10*time.Millisecond)
		require.Equal(t, http.StatusConflict, book(run.seat))
		require.Eventually(t, func() bool { return invoicedSeats(t, pool) == run.invoiced }, time.Minute, 10*time.Millisecond)
		signal()
		require.NoError(t, <-ended)
		require.Equal(t, run.invoiced, invoicedSeats(t, pool))
	}
}

func TestEachStyleOfTransactionPublishesOnlyWithItsCommit(t *testing.T) {
	t.Parallel()
	ctx, pool := t.Context(), boxOfficePool(t)
	db := stdlib.OpenDBFromPool(pool)
	defer db.Close()
	store, err := sqlstore.Open(ctx, db, sqlstore.Options{})
	require.NoError(t, err)
	b, err := bus.New(bus.Options{Store: store})
	require.NoError(t, err)
	defer func() { require.NoError(t, inTenSeconds(b.Stop)) }()
	office, err := wireModules(b, pool)
	require.NoError(t, err)
	require.NoError(t, b.Start(ctx))

	serializable := func(ctx context.Context, seat string) error {
		return withSerializableTx(ctx, pool, func(ctx context.Context, tx pgx.Tx) error {
			_, err := tx.Exec(ctx, `INSERT INTO bookings (seat) VALUES ($1)`, seat)
			return errors.Join(err, office.booked.Publish(ctx, SeatBooked{Seat: seat}))
		})
	}
	for seat, book := range map[string]func(context.Context, string) error{"A1": office.Book, "B2": office.BookInTransact, "C3": serializable} {
		require.NoError(t, book(ctx, seat))
		require.ErrorContains(t, book(ctx, seat), "duplicate key")
	}
	require.NoError(t, b.Flush(ctx))
	require.Equal(t, "A1 B2 C3", invoicedSeats(t, pool))
}

func TestASeatIsInvoicedOnce(t *testing.T) {
	pool := boxOfficePool(t)
	fake := bustest.New(t)
	_, err := wireModules(fake.Bus(), pool)
	require.NoError(t, err)

	require.NoError(t, bustest.DeliverTwice(fake, SeatBookedTopic, SeatBooked{Seat: "A1"}))
	require.Equal(t, "A1", invoicedSeats(t, pool))
}
