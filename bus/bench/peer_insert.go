package main

import (
	"context"
	"encoding/json"
)

// bareInsert commits one row for each event, with a prepared statement, and
// delivers nothing: it calls the handlers itself, only to have its rows counted.
func bareInsert(e *engine, idType string) peer {
	p := e.peer("bare INSERT", func(ctx context.Context, d scratch, _ shape, handlers []handler) (system, error) {
		if _, err := d.ExecContext(ctx, "CREATE TABLE events (id "+idType+" PRIMARY KEY, payload TEXT NOT NULL)"); err != nil {
			return system{}, err
		}
		insert, err := d.PrepareContext(ctx, "INSERT INTO events (payload) VALUES ($1)")
		if err != nil {
			return system{}, err
		}
		return system{close: insert.Close, publish: func(_ int, o order) error {
			payload, err := json.Marshal(o)
			if err != nil {
				return err
			}
			if _, err := insert.ExecContext(ctx, string(payload)); err != nil {
				return err
			}
			for _, handle := range handlers {
				handle(o)
			}
			return nil
		}}, nil
	})
	p.unordered = true
	return p
}
