// Package table stands in for your migration tool.
package table

import "database/sql"

// Create makes a table unless it exists. When replicas start together, PostgreSQL
// may fail all but one in spite of IF NOT EXISTS. Their second try finds the table.
func Create(db *sql.DB, definition string) error {
	statement := "CREATE TABLE IF NOT EXISTS " + definition
	_, err := db.Exec(statement)
	if err != nil {
		_, err = db.Exec(statement)
	}
	return err
}
