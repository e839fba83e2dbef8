package bulk

import (
	"context"
	"database/sql"
)

// Inserter adds rows to one table, and makes one statement of those that come at the same time.
type Inserter struct {
	db    *sql.DB
	table string
	queue queue[*pendingRow]
}

type pendingRow struct {
	values []any
	stored chan bool // whether its group's statement succeeded
}

// NewInserter takes the table with its columns, as [Insert] does.
func NewInserter(db *sql.DB, table string) *Inserter {
	return &Inserter{db: db, table: table, queue: newQueue[*pendingRow]()}
}

// Insert commits a row, unless its key is taken. Another caller's bad row does not fail it.
func (in *Inserter) Insert(ctx context.Context, values ...any) error {
	mine := &pendingRow{values: values, stored: make(chan bool, 1)}
	leads, err := in.queue.wait(ctx, mine)
	if err != nil {
		return err
	}
	if leads {
		if err := in.lead(ctx, mine); err != nil {
			return err
		}
	}
	if stored := <-mine.stored; stored {
		return nil
	}
	// Alone, the row gets an outcome of its own. If it was stored after all, this changes nothing.
	_, err = Insert(ctx, in.db, in.table, values)
	return err
}

// lead tells each row of its group the outcome. It fails only if it gets no connection.
func (in *Inserter) lead(ctx context.Context, mine *pendingRow) error {
	defer in.queue.stepDown()
	conn, err := in.db.Conn(ctx)
	if err != nil {
		return err
	}
	defer conn.Close()

	group := append([]*pendingRow{mine}, in.queue.gather()...)
	var rows [][]any
	for _, row := range group {
		rows = append(rows, row.values)
	}
	_, err = Insert(ctx, conn, in.table, rows...)
	for _, row := range group {
		row.stored <- err == nil
	}
	return nil
}
