package bustest_test

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/plugbus/plugbus/bus"
	"github.com/plugbus/plugbus/bus/bustest"
)

// mockDatabase expects a transaction and no statement, as a mock of database/sql can.
// It is its own connector, connection and transaction.
type mockDatabase struct{ unexpected []string }

func (m *mockDatabase) Connect(context.Context) (driver.Conn, error) { return m, nil }
func (m *mockDatabase) Begin() (driver.Tx, error)                    { return m, nil }
func (*mockDatabase) Driver() driver.Driver                          { return nil }
func (*mockDatabase) Commit() error                                  { return nil }
func (*mockDatabase) Rollback() error                                { return nil }
func (*mockDatabase) Close() error                                   { return nil }

func (m *mockDatabase) Prepare(statement string) (driver.Stmt, error) {
	m.unexpected = append(m.unexpected, statement)
	return nil, errors.New("the statement was not expected")
}

// libraryTx hides its *sql.Tx, as ent's transaction does.
type libraryTx struct{ privateTx }

// privateTx is a field that the bus does not unwrap.
type privateTx = bus.Tx

// joinOnMock publishes in a joined transaction, which it commits inside within or after it.
func joinOnMock(t *testing.T, wrap func(*sql.Tx) bus.Tx, commitInside bool) (published, statements []string, err error) {
	mock := new(mockDatabase)
	db := sql.OpenDB(mock)
	defer db.Close()
	fake := bustest.New(t)
	topic := bus.NewTopic[string]("booked")
	publisher := publisherOf(t, newClient(t, fake, "bookings", bus.ClientOptions{}), topic)

	err = bus.Join(t.Context(), func(ctx context.Context, within bus.Within) error {
		tx, err := db.BeginTx(ctx, nil)
		require.NoError(t, err)
		err = within(wrap(tx), func() error {
			require.NoError(t, publisher.Publish(ctx, "x"))
			if commitInside {
				return tx.Commit()
			}
			return nil
		})
		if err != nil || commitInside {
			return err
		}
		return tx.Commit()
	})
	return bustest.Published(fake, topic), mock.unexpected, err
}

func plainTx(tx *sql.Tx) bus.Tx  { return tx }
func hiddenTx(tx *sql.Tx) bus.Tx { return libraryTx{tx} }

func TestJoinRunsNoStatementOnAMockDatabase(t *testing.T) {
	published, statements, err := joinOnMock(t, plainTx, false)
	require.NoError(t, err)
	require.Equal(t, []string{"x"}, published)
	require.Empty(t, statements)
}

func TestJoinWorksWithALibraryOnAMockDatabase(t *testing.T) {
	published, _, err := joinOnMock(t, hiddenTx, false)
	require.NoError(t, err)
	require.Equal(t, []string{"x"}, published)
}

func TestACommitInsideWithinFails(t *testing.T) {
	for name, wrap := range map[string]func(*sql.Tx) bus.Tx{"database/sql": plainTx, "library": hiddenTx} {
		t.Run(name, func(t *testing.T) {
			published, _, err := joinOnMock(t, wrap, true)
			require.ErrorIs(t, err, sql.ErrTxDone)
			require.ErrorContains(t, err, "commit after within")
			require.Empty(t, published)
		})
	}
}
