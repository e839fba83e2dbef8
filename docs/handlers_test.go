package docs_test

import (
	"context"
	"database/sql"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/plugbus/plugbus/bus"
	"github.com/plugbus/plugbus/bus/bustest"
)

type Deposited struct {
	Account string
	Cents   int
}

var DepositedTopic = bus.NewTopic[Deposited]("deposited").KeyedBy(func(p Deposited) string { return p.Account })

var Receipts = bus.NewManifest("receipts",
	bus.Subscribes(DepositedTopic, (*ReceiptMailer).onDeposited),
)

type ReceiptMailer struct {
	send func(ctx context.Context, account, text string) error
}

func (m *ReceiptMailer) onDeposited(ctx context.Context, e bus.Event[Deposited]) error {
	return m.send(ctx, e.Payload.Account, fmt.Sprintf("We have received %d cents.", e.Payload.Cents))
}

var Ledger = bus.NewManifest("ledger",
	bus.SubscribesTx(DepositedTopic, (*Accounts).onDeposited),
)

type Accounts struct{ db *sql.DB }

// DB tells the bus where to begin the handler's transaction.
func (a *Accounts) DB() *sql.DB { return a.db }

func (a *Accounts) onDeposited(ctx context.Context, tx *sql.Tx, e bus.Event[Deposited]) error {
	_, err := tx.ExecContext(ctx, `UPDATE accounts SET cents = cents + $1 WHERE id = $2`, e.Payload.Cents, e.Payload.Account)
	return err
}

var Warehouse = bus.NewManifest("warehouse",
	bus.SubscribesBatch(DepositedTopic, (*Facts).onDeposited, bus.BatchSize(200), bus.BatchWait(time.Second)),
)

type Facts struct{ db *sql.DB }

func (f *Facts) onDeposited(ctx context.Context, events []bus.Event[Deposited]) error {
	var rows []string
	var values []any
	for _, e := range events {
		rows = append(rows, fmt.Sprintf("($%d, $%d)", len(values)+1, len(values)+2))
		values = append(values, e.Payload.Account, e.Payload.Cents)
	}
	return bus.Once(ctx, f.db, func(ctx context.Context, tx *sql.Tx) error {
		_, err := tx.ExecContext(ctx, `INSERT INTO deposits (account, cents) VALUES `+strings.Join(rows, ", "), values...)
		return err
	})
}

func TestBothKindsOfHandlerWriteEachDepositOnce(t *testing.T) {
	bustest.Chaos(t, bustest.ChaosOptions{Runs: 10}, func(t testing.TB) func() {
		db, fake := openDB(t), bustest.New(t)
		_, err := db.ExecContext(t.Context(), `
			CREATE TABLE accounts (id TEXT PRIMARY KEY, cents INTEGER NOT NULL);
			CREATE TABLE deposits (account TEXT NOT NULL, cents INTEGER NOT NULL);
			INSERT INTO accounts VALUES ('a', 0), ('b', 0)`)
		require.NoError(t, err)
		ledger, err := fake.Bus().Register(Ledger)
		require.NoError(t, err)
		require.NoError(t, ledger.Bind(&Accounts{db}))
		warehouse, err := fake.Bus().Register(Warehouse)
		require.NoError(t, err)
		require.NoError(t, warehouse.Bind(&Facts{db}))

		for i := range 10 {
			require.NoError(t, bustest.Deliver(fake, DepositedTopic, Deposited{Account: []string{"a", "b"}[i%2], Cents: 1 << i}))
		}
		return func() {
			var inAccounts, inDeposits int
			err := db.QueryRowContext(t.Context(), `SELECT (SELECT sum(cents) FROM accounts), (SELECT sum(cents) FROM deposits)`).Scan(&inAccounts, &inDeposits)
			require.NoError(t, err)
			require.Equal(t, []int{1023, 1023}, []int{inAccounts, inDeposits})
		}
	})
}

func TestAPlainHandlerRunsAgainForAnEventThatComesTwice(t *testing.T) {
	fake := bustest.New(t)
	receipts, err := fake.Bus().Register(Receipts)
	require.NoError(t, err)
	var sent []string
	require.NoError(t, receipts.Bind(&ReceiptMailer{send: func(_ context.Context, account, text string) error {
		sent = append(sent, account+": "+text)
		return nil
	}}))

	require.NoError(t, bustest.DeliverTwice(fake, DepositedTopic, Deposited{Account: "a", Cents: 5}))

	require.Equal(t, []string{"a: We have received 5 cents.", "a: We have received 5 cents."}, sent)
}
