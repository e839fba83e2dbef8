package sqldb

import (
	"strconv"
)

// Pick returns the text for the database's dialect.
func (db *DB) Pick(sqlite, postgres string) string {
	if db.Dialect == SQLite {
		return sqlite
	}
	return postgres
}

// Now is an SQL expression for the database's clock, in microseconds.
func (db *DB) Now() string {
	return db.Pick(`CAST((julianday('now') - 2440587.5) * 86400000000 AS INTEGER)`, `(extract(epoch FROM clock_timestamp()) * 1000000)::bigint`)
}

// In is an SQL condition: the column is among the numbers of a parameter, such
// as "$2", whose value comes from [DB.List].
func (db *DB) In(column, parameter string) string {
	return column + db.Pick(` IN (SELECT value FROM json_each(`+parameter+`))`, ` = ANY((SELECT `+parameter+`::text::bigint[])::bigint[])`)
}

// List makes one parameter of many numbers, in a form that every driver can send.
func (db *DB) List(numbers []int64) string {
	text := []byte(db.Pick("[", "{"))
	for i, n := range numbers {
		if i > 0 {
			text = append(text, ',')
		}
		text = strconv.AppendInt(text, n, 10)
	}
	return string(text) + db.Pick("]", "}")
}

// A queue's table is empty when vacuum sees it, and huge a moment later. With
// such statistics every plan looks free to PostgreSQL, and it may pick one that
// scans a table for each row of another. What follows leaves it no such choice,
// within [DB.Write] and [DB.Read].

// Lookup is a join that finds the table's rows by an index, for each row before it.
func (db *DB) Lookup(table, alias, condition string) string {
	table += " " + alias
	return db.Pick(` CROSS JOIN `+table+` ON `+condition+` `,
		` CROSS JOIN LATERAL (SELECT * FROM `+table+` WHERE `+condition+` OFFSET 0) `+alias+` `)
}

// ByID is [DB.In] for a table's primary key id, if another index has that column too.
func (db *DB) ByID(table, parameter string) string {
	in := db.In("id", parameter)
	return db.Pick(in, `ctid = ANY(ARRAY(SELECT ctid FROM `+table+` WHERE `+in+` ORDER BY id))`)
}

// Exists is an SQL condition whose query runs for each row, and never as a join.
func Exists(from string) string { return `EXISTS (SELECT 1 FROM ` + from + ` LIMIT 1 OFFSET 0)` }
