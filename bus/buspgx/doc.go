// Package buspgx ties events to transactions of pgx's own API. Its functions
// are those of package bus, with the same guarantees, on every store.
//
// Open a durable store on the same pool:
//
//	store, err := sqlstore.Open(ctx, stdlib.OpenDBFromPool(pool), sqlstore.Options{})
//
// Modules that use database/sql can share that *sql.DB, and the bus. Do not call
// its SetMaxIdleConns: each connection that it keeps idle is missing from the pool.
package buspgx
