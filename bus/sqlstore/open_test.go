package sqlstore_test

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"io"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/plugbus/plugbus/bus/sqlstore"
)

// refusingDatabase accepts connections, and answers every statement with one error.
type refusingDatabase struct{ answer error }

func (d refusingDatabase) Connect(context.Context) (driver.Conn, error) { return d, nil }
func (d refusingDatabase) Driver() driver.Driver                        { return nil }
func (d refusingDatabase) Prepare(string) (driver.Stmt, error)          { return nil, d.answer }
func (d refusingDatabase) Begin() (driver.Tx, error)                    { return nil, d.answer }
func (d refusingDatabase) Close() error                                 { return nil }

func openRefusing(t *testing.T, answer error) error {
	db := sql.OpenDB(refusingDatabase{answer})
	defer db.Close()
	_, err := sqlstore.Open(t.Context(), db, sqlstore.Options{})
	require.ErrorIs(t, err, answer)
	return err
}

func TestMySQLIsRefusedWithWhatToUseInstead(t *testing.T) {
	t.Parallel()
	err := openRefusing(t, errors.New("Error 1305 (42000): FUNCTION app.current_setting does not exist"))
	require.ErrorContains(t, err, "needs PostgreSQL or SQLite, and cannot use MySQL")
	require.ErrorContains(t, err, "in memory")
}

func TestBrokenConnectionAtOpenIsNotTakenForMySQL(t *testing.T) {
	t.Parallel()
	err := openRefusing(t, io.ErrUnexpectedEOF)
	require.ErrorContains(t, err, "reaching the database")
	require.NotContains(t, err.Error(), "MySQL")
}
