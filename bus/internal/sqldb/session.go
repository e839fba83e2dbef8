package sqldb

import (
	"cmp"
	"context"
	"database/sql"
	sqldriver "database/sql/driver"
	"encoding/json"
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
	on  driver.Executor // nil for the pool

	inApps bool // on is the app's, so it may be on another database, and others may be using it

	failed *error // the first error of Do; only the session of a Write or Read has this
}

// On returns a session on a transaction of the app's.
func (db *DB) On(ctx context.Context, on driver.Executor) Session {
	return Session{DB: db, ctx: ctx, on: on, inApps: true}
}

// OnPool returns a session whose statements each commit by themselves.
func (db *DB) OnPool(ctx context.Context) Session { return Session{DB: db, ctx: ctx} }

// maxBrokenConnections bounds the tries of onConnection.
const maxBrokenConnections = 64

// onConnection runs a statement of the pool's session. Like database/sql, it
// takes another connection if the driver says that one was broken before the statement.
func (s Session) onConnection(statement func(Session) error) error {
	for tries := 1; ; tries++ {
		conn, err := s.connect(s.ctx)
		if err != nil {
			return err
		}
		err = statement(Conn{s.DB, conn}.Session(s.ctx))
		_ = conn.Close() // fails only if the statement has closed it
		if !errors.Is(err, sqldriver.ErrBadConn) || tries == maxBrokenConnections {
			return err
		}
	}
}

// result returns the error of a statement that has ended.
func (s Session) result(c *call, err error) error {
	err = withAdvice(c.end(err))
	if s.inApps && !errors.Is(err, errSilent) {
		return err
	}
	return s.noteOutage(err)
}

// Values, as the last argument of a query, fills its {?} with rows of parameters: (a, b), (c, d).
type Values [][]any

// List makes one argument of many numbers, for {In}. It is JSON text, which every driver can send.
func List(numbers []int64) string {
	text, _ := json.Marshal(append([]int64{}, numbers...)) // cannot fail; a nil slice would become null
	return string(text)
}

// Names makes one argument of the names of topics, for {AmongNames}.
func Names(names []string) string { return "," + strings.Join(names, ",") + "," }

// prepare returns the query's text, and the arguments that it uses. It fails if an earlier Do has.
func (s Session) prepare(query Query, args []any) (string, []any, error) {
	if s.failed != nil && *s.failed != nil {
		return "", nil, *s.failed
	}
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

// Raw runs SQL as it is written, and returns how many rows it changed.
func (s Session) Raw(text string, args ...any) (changed int, err error) {
	if text == "" {
		return 0, nil
	}
	if s.on == nil {
		err = s.onConnection(func(s Session) (err error) {
			changed, err = s.Raw(text, args...)
			return err
		})
		return changed, err
	}
	ctx, call := s.watch(s.ctx, text, s.inApps, args...)
	n, err := s.on.Exec(ctx, text, args...)
	return int(n), s.result(call, err)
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

// Do is Count for the session of a [DB.Write], which reports the error. After a
// failure Do returns 0, and every later named query of the transaction, the commit
// too, returns that error without running.
func (s Session) Do(query Query, args ...any) (changed int) {
	changed, *s.failed = s.Count(query, args...)
	return changed
}

// ErrSkipRest, from the scan function of [Session.Each], skips the remaining rows.
var ErrSkipRest = errors.New("skip the remaining rows")

// Each runs a query and calls scan for each row, until that fails.
func (s Session) Each(scan func(driver.Rows) error, query Query, args ...any) error {
	text, args, err := s.prepare(query, args)
	if err != nil || text == "" {
		return err
	}
	if s.on == nil {
		return s.onConnection(func(s Session) error { return s.query(scan, text, args) })
	}
	return s.query(scan, text, args)
}

func (s Session) query(scan func(driver.Rows) error, text string, args []any) (err error) {
	ctx, call := s.watch(s.ctx, text, s.inApps, args...)
	defer func() { err = s.result(call, err) }()
	rows, err := s.on.Query(ctx, text, args...)
	if err != nil {
		return err
	}
	defer rows.Close()
	for rows.Next() {
		call.hear()
		err := scan(rows)
		if errors.Is(err, ErrSkipRest) {
			// A server sends the rest anyway, and Close would read it without a sign of life for the watchdog.
			for call != nil && rows.Next() {
				call.hear()
			}
			return cmp.Or(rows.Close(), rows.Err())
		}
		if err != nil {
			return err
		}
	}
	return rows.Err()
}

// Row is a query for one row, which runs when Scan is called.
type Row struct {
	session Session
	query   Query
	args    []any
}

// Row returns a query for one row.
func (s Session) Row(query Query, args ...any) Row { return Row{s, query, args} }

// Scan works like [sql.Row.Scan].
func (r Row) Scan(into ...any) error {
	missing := sql.ErrNoRows
	err := r.session.Each(func(rows driver.Rows) error {
		missing = nil
		return cmp.Or(rows.Scan(into...), ErrSkipRest)
	}, r.query, r.args...)
	return cmp.Or(err, missing)
}

// Bool runs a query for one truth value. No row means false.
func (s Session) Bool(query Query, args ...any) (value bool, err error) {
	err = s.Row(query, args...).Scan(&value)
	if errors.Is(err, sql.ErrNoRows) {
		return false, nil
	}
	return value, err
}

// Collect runs a query and returns a T for each row. fields returns where the columns go.
func Collect[T any](s Session, fields func(*T) []any, query Query, args ...any) (all []T, err error) {
	err = s.Each(func(rows driver.Rows) error {
		all = append(all, *new(T))
		return rows.Scan(fields(&all[len(all)-1])...)
	}, query, args...)
	return all, err
}

// Column is Collect for a query with one column.
func Column[T any](s Session, query Query, args ...any) ([]T, error) {
	return Collect(s, func(value *T) []any { return []any{value} }, query, args...)
}

// Counts runs a query that returns a key and a count in each row.
func Counts[K comparable](s Session, query Query) (map[K]int, error) {
	counts := map[K]int{}
	err := s.Each(func(rows driver.Rows) error {
		var key K
		var n int
		err := rows.Scan(&key, &n)
		counts[key] = n
		return err
	}, query)
	return counts, err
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
