// Package ent is what ent generates from package schema.
package ent

// The feature sql/execquery gives Tx the methods that make it a bus.Tx.
//go:generate go run entgo.io/ent/cmd/ent@v0.14.6 generate --feature sql/execquery ./schema
