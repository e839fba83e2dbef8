// Package queries is what sqlc generates from queries.sql.
package queries

//go:generate go run github.com/sqlc-dev/sqlc/cmd/sqlc@v1.31.1 generate
