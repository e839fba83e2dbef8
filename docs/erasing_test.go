package docs_test

import (
	"cmp"
	"context"
	"database/sql"
	"encoding/base64"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/stdlib"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/plugbus/plugbus/bus"
	"github.com/plugbus/plugbus/bus/natsstore"
	"github.com/plugbus/plugbus/bus/sqlstore"
	"github.com/plugbus/plugbus/internal/testenv"
	"github.com/plugbus/plugbus/internal/testenv/natstest"
)

type CustomerErased struct{ CustomerID string }

var CustomerErasedTopic = bus.NewTopic[CustomerErased]("customer-erased").
	KeyedBy(func(e CustomerErased) string { return e.CustomerID })

// In the module that owns the customer:
func (s *CustomerBook) Erase(ctx context.Context, id string) error {
	return bus.Transact(ctx, s.db, func(ctx context.Context, tx *sql.Tx) error {
		if _, err := tx.ExecContext(ctx, "DELETE FROM customers WHERE id = $1", id); err != nil {
			return err
		}
		return s.erased.Publish(ctx, CustomerErased{CustomerID: id})
	})
}

// In each module that has a copy of the data, or has set a timer:
func (s *MailingList) onCustomerErased(ctx context.Context, e bus.Event[CustomerErased]) error {
	if _, err := s.db.ExecContext(ctx, "DELETE FROM recipients WHERE customer = $1", e.Payload.CustomerID); err != nil {
		return err
	}
	return s.reminders.Cancel(ctx, e.Payload.CustomerID)
}

// DiscardFailedEvents discards the key's waiting events and dead letters in every module.
func DiscardFailedEvents(ctx context.Context, b *bus.Bus, key string) error {
	modules, err := b.Stats(ctx)
	if err != nil {
		return err
	}
	for _, module := range modules {
		if module.Waiting == 0 && module.Dead == 0 {
			continue
		}
		if err := giveUpWaitingEvents(ctx, b, module.Client, key); err != nil {
			return err
		}
		if err := discardDeadLetters(ctx, b, module.Client, key); err != nil {
			return err
		}
	}
	return nil
}

func giveUpWaitingEvents(ctx context.Context, b *bus.Bus, module, key string) error {
	for page := (bus.Page{}); ; {
		events, err := b.WaitingEvents(ctx, module, page)
		if err != nil || len(events) == 0 {
			return err
		}
		for _, e := range events {
			if e.Key == key && e.Topic != CustomerErasedTopic.Name() {
				if _, err := b.GiveUp(ctx, module, e.ID); err != nil {
					return err
				}
			}
			page.After = e.Position
		}
	}
}

func discardDeadLetters(ctx context.Context, b *bus.Bus, module, key string) error {
	for page := (bus.Page{}); ; {
		letters, err := b.DeadLetters(ctx, module, page)
		if err != nil || len(letters) == 0 {
			return err
		}
		for _, e := range letters {
			if e.Key == key && e.Topic != CustomerErasedTopic.Name() {
				if _, err := b.Discard(ctx, module, e.ID); err != nil {
					return err
				}
			}
			page.After = e.Position
		}
	}
}

type CustomerBook struct {
	db     *sql.DB
	erased *bus.Publisher[CustomerErased]
}

type MailingList struct {
	db        *sql.DB
	reminders *bus.Publisher[customerNews]
}

// customerNews tells the handler of MailingList what to do with it.
type customerNews struct{ CustomerID, Address, Outcome string }

var (
	customerNewsTopic     = bus.NewTopic[customerNews]("customer-news").KeyedBy(func(e customerNews) string { return e.CustomerID })
	customerReminderTopic = bus.NewTopic[customerNews]("customer-reminder").KeyedBy(func(e customerNews) string { return e.CustomerID })
)

func (s *MailingList) onCustomerNews(ctx context.Context, e bus.Event[customerNews]) error {
	refusal := fmt.Errorf("no mailbox for %s-error", e.Key)
	switch e.Payload.Outcome {
	case "dies":
		err := bus.Once(ctx, s.db, func(context.Context, *sql.Tx) error { return nil }) // leaves a mark for the search to read
		return cmp.Or(err, bus.Permanent(refusal))
	case "waits":
		return bus.RetryAfter(time.Hour, refusal)
	}
	_, err := s.db.ExecContext(ctx, "INSERT INTO recipients VALUES ($1, $2)", e.Payload.CustomerID, e.Payload.Address)
	return err
}

// erasureRig is one app's storage, and the process that now runs on it.
type erasureRig struct {
	*testing.T
	db   *sql.DB
	js   jetstream.JetStream // nil unless the store is JetStream
	open func(retention time.Duration) (bus.Store, error)

	bus  *bus.Bus
	book *CustomerBook
	list *MailingList
	news *bus.Publisher[customerNews]
}

func erasureInMemory(t *testing.T) *erasureRig {
	return newErasureRig(t, testenv.SQLite(t), func(time.Duration) (bus.Store, error) { return bus.Store{}, nil })
}

func erasureOnSQL(t *testing.T, db *sql.DB) *erasureRig {
	return newErasureRig(t, db, func(retention time.Duration) (bus.Store, error) {
		return sqlstore.Open(t.Context(), db, sqlstore.Options{Retention: retention})
	})
}

func erasureOnJetStream(t *testing.T) *erasureRig {
	db, conn := testenv.SQLite(t), natstest.Connect(t, natstest.New(t).URL())
	r := newErasureRig(t, db, func(retention time.Duration) (bus.Store, error) {
		return natsstore.Open(t.Context(), conn, db, natsstore.Options{Retention: retention, Partitions: 1})
	})
	var err error
	r.js, err = jetstream.New(conn)
	require.NoError(t, err)
	return r
}

func newErasureRig(t *testing.T, db *sql.DB, open func(time.Duration) (bus.Store, error)) *erasureRig {
	r := &erasureRig{T: t, db: db, open: open}
	_, err := db.Exec("CREATE TABLE customers (id TEXT); CREATE TABLE recipients (customer TEXT, address TEXT)")
	require.NoError(t, err)
	r.boot(time.Hour)
	return r
}

// boot starts a process, in place of the one that runs.
func (r *erasureRig) boot(retention time.Duration) {
	if r.bus != nil {
		require.NoError(r, r.bus.Stop(r.Context()))
	}
	store, err := r.open(retention)
	require.NoError(r, err)
	b, err := bus.New(bus.Options{Store: store, Logger: slog.New(slog.DiscardHandler)})
	require.NoError(r, err)
	r.Cleanup(func() {
		ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
		defer cancel()
		require.NoError(r, b.Stop(ctx))
	})
	r.bus, r.book, r.list = b, &CustomerBook{db: r.db}, &MailingList{db: r.db}

	customers, err := b.NewClient("customers", bus.ClientOptions{})
	require.NoError(r, err)
	r.book.erased, err = bus.NewPublisher(customers, CustomerErasedTopic)
	require.NoError(r, err)
	r.news, err = bus.NewPublisher(customers, customerNewsTopic)
	require.NoError(r, err)

	mailing, err := b.NewClient("mailing", bus.ClientOptions{})
	require.NoError(r, err)
	r.list.reminders, err = bus.NewPublisher(mailing, customerReminderTopic)
	require.NoError(r, err)
	_, err = bus.Subscribe(r.Context(), mailing, customerNewsTopic, r.list.onCustomerNews)
	require.NoError(r, err)
	_, err = bus.Subscribe(r.Context(), mailing, CustomerErasedTopic, r.list.onCustomerErased)
	require.NoError(r, err)
	require.NoError(r, b.Start(r.Context()))
}

// publish marks each part of the event with the customer's name and its own.
func (r *erasureRig) publish(customer, outcome string, options ...bus.PublishOption) {
	options = append(options, bus.WithHeader("who", customer+"-header"), bus.IdempotencyKey(customer+"-idempotency "+bus.NewID().String()))
	require.NoError(r, r.news.Publish(r.Context(), customerNews{customer, customer + "-payload", outcome}, options...))
}

// failForAnna leaves her with a row in each module, a dead letter, a waiting event and a timer.
func (r *erasureRig) failForAnna() {
	_, err := r.db.Exec("INSERT INTO customers VALUES ('anna')")
	require.NoError(r, err)
	r.publish("anna", "is handled")
	r.publish("anna", "dies")
	r.publish("anna", "waits")
	reminder := customerNews{CustomerID: "anna", Address: "anna-payload"}
	require.NoError(r, r.list.reminders.Publish(r.Context(), reminder, bus.Timer("anna"), bus.After(time.Hour)))
	r.await(func(c *assert.CollectT) {
		waiting, err := r.bus.WaitingEvents(r.Context(), "mailing", bus.Page{})
		require.NoError(c, err)
		require.Len(c, waiting, 1)
	})
}

// eraseAnna follows the page.
func (r *erasureRig) eraseAnna() {
	require.NoError(r, r.book.Erase(r.Context(), "anna"))
	require.NoError(r, DiscardFailedEvents(r.Context(), r.bus, "anna"))
	r.flush()
	require.Zero(r, r.count("customers WHERE id = 'anna'")+r.count("recipients WHERE customer = 'anna'"))
}

func (r *erasureRig) flush() {
	ctx, cancel := context.WithTimeout(r.Context(), time.Minute)
	defer cancel()
	require.NoError(r, r.bus.Flush(ctx))
}

func (r *erasureRig) await(check func(*assert.CollectT)) {
	r.Helper()
	require.EventuallyWithT(r, check, time.Minute, 25*time.Millisecond)
}

func (r *erasureRig) count(tableAndCondition string) (n int) {
	require.NoError(r, r.db.QueryRow("SELECT count(*) FROM "+tableAndCondition).Scan(&n))
	return n
}

func (r *erasureRig) deadKeys() (keys []string) {
	letters, err := r.bus.DeadLetters(r.Context(), "mailing", bus.Page{Limit: 1000})
	require.NoError(r, err)
	for _, letter := range letters {
		keys = append(keys, letter.Key)
	}
	return keys
}

// annasTraces says, for each table or stream that has her name, which parts of her events it has.
type annasTraces map[string]string

var (
	// A bare name is her key, her timer's name, or the ID in a payload.
	annasMarker = regexp.MustCompile(`anna(-(payload|header|error|idempotency))?`)
	// JetStream's dead letters and notes have their errors as JSON's base64.
	encodedError = regexp.MustCompile(`"error":"([A-Za-z0-9+/=]+)"`)
)

// awaitTraces waits until a search of all that plugbus stores finds exactly those traces.
func (r *erasureRig) awaitTraces(want annasTraces) {
	r.Helper()
	r.await(func(c *assert.CollectT) {
		contents := r.readTables(c)
		if r.js != nil {
			maps.Copy(contents, r.readStreams(c))
		}
		found := annasTraces{}
		for place, text := range contents {
			parts := map[string]bool{}
			for _, match := range annasMarker.FindAllStringSubmatch(text, -1) {
				parts[cmp.Or(match[2], "key")] = true
			}
			if len(parts) > 0 {
				found[place] = strings.Join(slices.Sorted(maps.Keys(parts)), " ")
			}
		}
		require.Equal(c, want, found)
	})
}

func (r *erasureRig) readTables(t require.TestingT) map[string]string {
	list := "SELECT name FROM sqlite_master WHERE type = 'table' AND name LIKE 'plugbus%'"
	if _, isPostgres := r.db.Driver().(*stdlib.Driver); isPostgres {
		list = "SELECT tablename FROM pg_tables WHERE tablename LIKE 'plugbus%'"
	}
	contents := map[string]string{}
	for _, table := range r.readCells(t, list) {
		contents[table] = strings.Join(r.readCells(t, "SELECT * FROM "+table), "\n")
	}
	require.Contains(t, contents, "plugbus_inbox")
	return contents
}

func (r *erasureRig) readCells(t require.TestingT, query string) (cells []string) {
	rows, err := r.db.Query(query)
	require.NoError(t, err)
	defer rows.Close()
	columns, err := rows.Columns()
	require.NoError(t, err)
	row := make([]any, len(columns))
	for i := range row {
		row[i] = new(sql.NullString)
	}
	for rows.Next() {
		require.NoError(t, rows.Scan(row...))
		for _, cell := range row {
			cells = append(cells, cell.(*sql.NullString).String)
		}
	}
	require.NoError(t, rows.Err())
	return cells
}

// readStreams reads every stream of the server, and so any bucket too.
func (r *erasureRig) readStreams(t require.TestingT) map[string]string {
	contents := map[string]string{}
	names := r.js.StreamNames(r.Context())
	for name := range names.Name() {
		stream, err := r.js.Stream(r.Context(), name)
		require.NoError(t, err)
		var text string
		for seq := uint64(1); ; {
			m, err := stream.GetMsg(r.Context(), seq, jetstream.WithGetMsgSubject(">"))
			if errors.Is(err, jetstream.ErrMsgNotFound) {
				break
			}
			require.NoError(t, err)
			text += fmt.Sprintln(m.Subject, m.Header, string(m.Data))
			seq = m.Sequence + 1
		}
		for _, match := range encodedError.FindAllStringSubmatch(text, -1) {
			decoded, _ := base64.StdEncoding.DecodeString(match[1])
			text += string(decoded) + "\n"
		}
		contents["stream "+name] = text
	}
	require.NoError(t, names.Err())
	require.Len(t, contents, 4)
	return contents
}

func TestAnErasedCustomerStaysOnlyWhereThePageSaysAndGoesWithTheRetention(t *testing.T) {
	t.Parallel()
	const wholeEvent = "header idempotency key payload"
	type stages struct {
		before, erased, delayed annasTraces
		passAnHour              string // makes the delayed event fall due
	}
	onSQL := stages{
		before:  annasTraces{"plugbus_events": wholeEvent, "plugbus_dead": "error", "plugbus_failures": "error", "plugbus_timers": "key payload"},
		erased:  annasTraces{"plugbus_events": wholeEvent, "plugbus_fates": "error", "plugbus_outbox": wholeEvent},
		delayed: annasTraces{"plugbus_outbox": wholeEvent},

		passAnHour: "UPDATE plugbus_outbox SET due = 1, dated = 1",
	}
	onJetStream := stages{
		before: annasTraces{
			"stream plugbus": "header key payload", "stream plugbus_dead": "error header key payload",
			"stream plugbus_clients": "error", "plugbus_timers": "key payload",
		},
		erased:  annasTraces{"stream plugbus": "error header key payload", "plugbus_relay": wholeEvent},
		delayed: annasTraces{"plugbus_relay": wholeEvent},

		passAnHour: "UPDATE plugbus_relay SET due = 1",
	}
	for name, store := range map[string]struct {
		rig func(*testing.T) *erasureRig
		stages
	}{
		"SQLite":     {func(t *testing.T) *erasureRig { return erasureOnSQL(t, testenv.SQLite(t)) }, onSQL},
		"PostgreSQL": {func(t *testing.T) *erasureRig { return erasureOnSQL(t, testenv.Postgres(t)) }, onSQL},
		"JetStream":  {erasureOnJetStream, onJetStream},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := store.rig(t)
			r.publish("ben", "dies")
			r.failForAnna()
			r.boot(time.Hour) // a process that stops copies its state on JetStream to the database
			r.awaitTraces(store.before)

			r.publish("anna", "is handled", bus.After(time.Hour))
			r.eraseAnna()
			r.boot(time.Hour) // the first pruning comes soon after a start
			r.awaitTraces(store.erased)

			r.boot(time.Millisecond)
			r.awaitTraces(store.delayed)

			_, err := r.db.Exec(store.passAnHour)
			require.NoError(t, err)
			r.await(func(c *assert.CollectT) {
				require.Len(c, r.readCells(c, "SELECT address FROM recipients WHERE customer = 'anna'"), 1, "a delayed event brings her back")
			})
			r.eraseAnna()
			r.awaitTraces(annasTraces{})
			require.Equal(t, []string{"ben"}, r.deadKeys())
		})
	}
}

func TestErasingInMemoryPagesPastOtherCustomersAndCancelsTheTimer(t *testing.T) {
	t.Parallel()
	r := erasureInMemory(t)
	const others = 120 // more than a page
	for range others {
		r.publish("ben", "dies")
	}
	r.failForAnna()
	r.eraseAnna()
	require.Equal(t, slices.Repeat([]string{"ben"}, others), r.deadKeys())
	require.NoError(t, r.bus.Stop(t.Context()), "Stop would report a pending timer")
}

func TestAnErasureThatHasFailedIsNotDiscarded(t *testing.T) {
	t.Parallel()
	r := erasureInMemory(t)
	broken, err := r.bus.NewClient("broken", bus.ClientOptions{})
	require.NoError(t, err)
	outcomes := []error{bus.Permanent(assert.AnError), bus.RetryAfter(time.Hour, assert.AnError), nil}
	_, err = bus.Subscribe(t.Context(), broken, CustomerErasedTopic, func(context.Context, bus.Event[CustomerErased]) (err error) {
		err, outcomes = outcomes[0], outcomes[1:]
		return err
	})
	require.NoError(t, err)
	require.NoError(t, r.book.Erase(t.Context(), "anna"))
	require.NoError(t, r.book.Erase(t.Context(), "anna"))
	var waiting []bus.WaitingEvent
	r.await(func(c *assert.CollectT) {
		waiting, err = r.bus.WaitingEvents(t.Context(), "broken", bus.Page{})
		require.NoError(c, err)
		require.Len(c, waiting, 1)
	})

	require.NoError(t, DiscardFailedEvents(t.Context(), r.bus, "anna"))
	letters, err := r.bus.DeadLetters(t.Context(), "broken", bus.Page{})
	require.NoError(t, err)
	require.Len(t, letters, 1)
	found, err := r.bus.RetryNow(t.Context(), "broken", waiting[0].ID)
	require.NoError(t, err)
	require.Equal(t, 1, found)
}

func TestAReplayAndANewSubscriberGetAnErasedCustomersEvents(t *testing.T) {
	t.Parallel()
	r := erasureOnSQL(t, testenv.SQLite(t))
	r.publish("anna", "is handled")
	r.eraseAnna()

	// A new module that does not subscribe to the erasure keeps her.
	_, err := r.db.Exec("CREATE TABLE copies (address TEXT)")
	require.NoError(t, err)
	search, err := r.bus.NewClient("search", bus.ClientOptions{})
	require.NoError(t, err)
	_, err = bus.Subscribe(t.Context(), search, customerNewsTopic, func(ctx context.Context, e bus.Event[customerNews]) error {
		_, err := r.db.ExecContext(ctx, "INSERT INTO copies VALUES ($1)", e.Payload.Address)
		return err
	}, bus.FromOldest())
	require.NoError(t, err)
	r.flush()
	require.Equal(t, 1, r.count("copies"))

	// A replay writes her row again, and then repeats the erasure.
	_, err = r.db.Exec("CREATE TRIGGER copy AFTER INSERT ON recipients BEGIN INSERT INTO copies VALUES (new.address); END")
	require.NoError(t, err)
	require.NoError(t, r.bus.Replay(t.Context(), "mailing", time.Time{}))
	r.flush()
	require.Equal(t, []int{2, 0}, []int{r.count("copies"), r.count("recipients")})
}
