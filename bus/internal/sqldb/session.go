package sqldb

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/plugbus/plugbus/bus/internal/driver"
)

// Session runs named queries on one pool, connection or transaction, under one
// context. A query that has no text in the dialect changes nothing and returns no row.
type Session struct {
	*DB
	ctx context.Context
	on  driver.Executor
}

// On returns a session on a connection or a transaction of this database.
func (db *DB) On(ctx context.Context, on driver.Executor) Session { return Session{db, ctx, on} }

// OnPool returns a session whose statements each commit by themselves.
func (db *DB) OnPool(ctx context.Context) Session { return db.On(ctx, driver.SQL{On: db.Pool}) }

// Values, as the last argument of a query, fills its {?} with rows of parameters: (a, b), (c, d).
type Values [][]any

// List makes one argument of many numbers, for {In}. It is JSON text, which every driver can send.
func List(numbers []int64) string {
	text := []byte("[")
	for i, n := range numbers {
		if i > 0 {
			text = append(text, ',')
		}
		text = strconv.AppendInt(text, n, 10)
	}
	return string(text) + "]"
}

// prepare returns the query's text, and the arguments that it uses.
func (s Session) prepare(query Query, args []any) (string, []any, error) {
	found, ok := s.statements[query]
	if !ok {
		return "", nil, fmt.Errorf("bus: dialect %s has no query %.80q", s.name, query)
	}
	used := slices.Clip(args[:min(len(args), found.parameters)])
	if len(args) == len(used) {
		return found.text, used, nil
	}
	rows, ok := args[len(args)-1].(Values)
	if !ok {
		return found.text, used, nil
	}
	sign := s.statements["Placeholder"].text
	var list []byte
	for _, row := range rows {
		list = append(list, ",("...)
		for _, value := range row {
			used, list = append(used, value), append(list, sign...)
			if sign != "?" { // that needs no number, and SQLite binds it much faster without
				list = strconv.AppendInt(list, int64(len(used)), 10)
			}
			list = append(list, ',')
		}
		list[len(list)-1] = ')'
	}
	return strings.Replace(found.text, slot, string(list[1:]), 1), used, nil
}

// Raw runs SQL as it is written, such as a migration, and returns how many rows it changed.
func (s Session) Raw(text string, args ...any) (int, error) {
	if text == "" {
		return 0, nil
	}
	n, err := s.on.Exec(s.ctx, text, args...)
	return int(n), withAdvice(err)
}

// Count runs a statement, and returns how many rows it changed.
func (s Session) Count(query Query, args ...any) (int, error) {
	text, args, err := s.prepare(query, args)
	if err != nil {
		return 0, err
	}
	return s.Raw(text, args...)
}

// Exec runs a statement.
func (s Session) Exec(query Query, args ...any) error {
	_, err := s.Count(query, args...)
	return err
}

// ExecAll runs statements with the same arguments, until one fails.
func (s Session) ExecAll(args []any, queries ...Query) error {
	for _, query := range queries {
		if err := s.Exec(query, args...); err != nil {
			return err
		}
	}
	return nil
}

// Row runs a query for one row.
func (s Session) Row(query Query, args ...any) Row {
	text, args, err := s.prepare(query, args)
	if text == "" {
		return Row{err: err}
	}
	rows, err := s.on.Query(s.ctx, text, args...)
	return Row{rows, err}
}

// Bool runs a query for one truth value. No row means false.
func (s Session) Bool(query Query, args ...any) (value bool, err error) {
	err = s.Row(query, args...).Scan(&value)
	if errors.Is(err, sql.ErrNoRows) {
		return false, nil
	}
	return value, err
}

// Row is the result of [Session.Row].
type Row struct {
	rows driver.Rows // nil if the query was skipped
	err  error
}

// Scan is that of [sql.Row].
func (r Row) Scan(into ...any) error {
	if r.err != nil || r.rows == nil {
		return withAdvice(cmp.Or(r.err, sql.ErrNoRows))
	}
	defer r.rows.Close()
	if !r.rows.Next() {
		return withAdvice(cmp.Or(r.rows.Err(), sql.ErrNoRows))
	}
	if err := r.rows.Scan(into...); err != nil {
		return err
	}
	return withAdvice(r.rows.Close())
}

// ErrSkipRest, from the scan function of [Session.Each], skips the remaining rows.
var ErrSkipRest = errors.New("skip the remaining rows")

// Each runs a query and calls scan for each row, until that fails.
func (s Session) Each(scan func(driver.Rows) error, query Query, args ...any) error {
	result := s.Row(query, args...)
	if result.err != nil || result.rows == nil {
		return withAdvice(result.err)
	}
	rows := result.rows
	defer rows.Close()
	for rows.Next() {
		if err := scan(rows); errors.Is(err, ErrSkipRest) {
			return nil
		} else if err != nil {
			return err
		}
	}
	return withAdvice(rows.Err())
}

// Numbers runs a query for one column of integers.
func (s Session) Numbers(query Query, args ...any) (numbers []int64, err error) {
	err = s.Each(func(rows driver.Rows) error {
		numbers = append(numbers, 0)
		return rows.Scan(&numbers[len(numbers)-1])
	}, query, args...)
	return numbers, err
}

// RowsPerInsert is how many rows one statement of [Session.Insert] stores.
const RowsPerInsert = 32

// Insert stores the rows, in order, with a query that takes [Values].
func (s Session) Insert(query Query, rows Values) error {
	for chunk := range slices.Chunk(rows, RowsPerInsert) {
		if err := s.Exec(query, chunk); err != nil {
			return err
		}
	}
	return nil
}
