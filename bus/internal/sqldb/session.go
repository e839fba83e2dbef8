package sqldb

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/plugbus/plugbus/bus/internal/driver"
)

// Session runs statements for one piece of work, under one context. Their
// parameters are written $1, $2 in both dialects, and each "plugbus_" in them
// must begin the name of a table.
type Session struct {
	*DB
	ctx context.Context
	on  driver.Executor
}

// On returns a session on a connection or a transaction of this database.
func (db *DB) On(ctx context.Context, on driver.Executor) Session { return Session{db, ctx, on} }

// OnPool returns a session whose statements each commit by themselves.
func (db *DB) OnPool(ctx context.Context) Session { return db.On(ctx, driver.SQL{On: db.Pool}) }

// bind fits a statement to the database. To SQLite "$2" is a name, which some
// drivers fill in order of appearance. On PostgreSQL the search_path is the
// app's to change, so tables get their schema.
func (s Session) bind(query string) string {
	switch {
	case s.Dialect == SQLite:
		return strings.ReplaceAll(query, "$", "?")
	case s.tablePrefix == "": // Open is still looking for the tables
		return query
	}
	return strings.ReplaceAll(query, "plugbus_", s.tablePrefix)
}

// Exec runs a statement.
func (s Session) Exec(query string, args ...any) error { return s.verbatim(s.bind(query), args...) }

// verbatim runs a statement as it is written.
func (s Session) verbatim(statement string, args ...any) error {
	_, err := s.on.Exec(s.ctx, statement, args...)
	return withRemedy(err)
}

// Count runs a statement, and returns how many rows it changed.
func (s Session) Count(query string, args ...any) (int, error) {
	n, err := s.on.Exec(s.ctx, s.bind(query), args...)
	return int(n), withRemedy(err)
}

// Row runs a query for one row.
func (s Session) Row(query string, args ...any) Row {
	rows, err := s.on.Query(s.ctx, s.bind(query), args...)
	return Row{rows, err}
}

// Row is the result of [Session.Row].
type Row struct {
	rows driver.Rows
	err  error
}

// Scan is that of [sql.Row].
func (r Row) Scan(into ...any) error {
	if r.err != nil {
		return withRemedy(r.err)
	}
	defer r.rows.Close()
	if !r.rows.Next() {
		return withRemedy(cmp.Or(r.rows.Err(), sql.ErrNoRows))
	}
	if err := r.rows.Scan(into...); err != nil {
		return err
	}
	return withRemedy(r.rows.Close())
}

// ErrEnough, from the scan function of [Session.Each], skips the remaining rows.
var ErrEnough = errors.New("enough rows were read")

// Each runs a query and calls scan for each row, until that fails.
func (s Session) Each(scan func(driver.Rows) error, query string, args ...any) error {
	rows, err := s.on.Query(s.ctx, s.bind(query), args...)
	if err != nil {
		return withRemedy(err)
	}
	defer rows.Close()
	for rows.Next() {
		if err := scan(rows); errors.Is(err, ErrEnough) {
			return nil
		} else if err != nil {
			return err
		}
	}
	return withRemedy(rows.Err())
}

// Numbers runs a query for one column of integers.
func (s Session) Numbers(query string, args ...any) (numbers []int64, err error) {
	err = s.Each(func(rows driver.Rows) error {
		numbers = append(numbers, 0)
		return rows.Scan(&numbers[len(numbers)-1])
	}, query, args...)
	return numbers, err
}

// RowsPerInsert is how many rows one statement of [Session.Insert] stores.
const RowsPerInsert = 32

// Insert stores the rows, in order, into a table with its columns: "t (a, b)".
func (s Session) Insert(into string, rows [][]any) error {
	for chunk := range slices.Chunk(rows, RowsPerInsert) {
		var values []string
		var args []any
		for _, row := range chunk {
			values = append(values, "("+s.Parameters(len(args), len(args)+len(row))+")")
			args = append(args, row...)
		}
		if err := s.Exec("INSERT INTO "+into+" VALUES "+strings.Join(values, ","), args...); err != nil {
			return err
		}
	}
	return nil
}

// Parameters lists the parameters after one number and up to another. They must
// be the last so far in their statement: SQLite binds unnumbered ones much faster.
func (db *DB) Parameters(after, last int) string {
	if db.Dialect == SQLite {
		return strings.Repeat(",?", last-after)[1:]
	}
	var list []byte
	for n := after + 1; n <= last; n++ {
		list = fmt.Appendf(list, ",$%d", n)
	}
	return string(list[1:])
}
