package bulk

import (
	"context"
	"database/sql"
	"fmt"
	"strings"
)

// execer is a *sql.DB, a *sql.Conn or a *sql.Tx.
type execer interface {
	ExecContext(ctx context.Context, statement string, args ...any) (sql.Result, error)
}

// Insert adds one or more rows in one statement, skips those whose key is taken,
// and returns how many are new. The table comes with its columns, as in
// "parcels (shop_id, order_id)".
func Insert(ctx context.Context, db execer, table string, rows ...[]any) (int64, error) {
	var tuples []string
	var args []any
	for _, row := range rows {
		var placeholders []string
		for _, value := range row {
			args = append(args, value)
			placeholders = append(placeholders, fmt.Sprintf("$%d", len(args)))
		}
		tuples = append(tuples, "("+strings.Join(placeholders, ", ")+")")
	}
	statement := fmt.Sprintf("INSERT INTO %s VALUES %s ON CONFLICT DO NOTHING", table, strings.Join(tuples, ", "))
	result, err := db.ExecContext(ctx, statement, args...)
	if err != nil {
		return 0, err
	}
	return result.RowsAffected()
}
