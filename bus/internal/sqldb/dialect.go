package sqldb

import (
	"context"
	"embed"
	"errors"
	"fmt"
	"io/fs"
	"regexp"
	"strconv"
	"strings"
	"time"
)

//go:embed queries
var queryFiles embed.FS

// Query is the name of an entry in the folder queries. The head of common.sql explains their format.
type Query string

// statement is a query in the form that the database runs.
type statement struct {
	text       string
	parameters int // the highest n of the $n in its text
}

// slot marks where a statement had {?}. It is NUL, the only character that a schema's name cannot contain.
const slot = "\x00"

// dialect is the SQL for one kind of database and one schema.
type dialect struct {
	name       string // of its query file, and of its folder in [Migrations]
	statements map[Query]statement

	// OneWriter is set if only one transaction at a time can write.
	OneWriter bool
	// LeaseLength is how long a process keeps its claims without a renewal.
	LeaseLength time.Duration
}

// Has reports whether the dialect has any text for the query or setting.
func (d *dialect) Has(query Query) bool { return d.statements[query].text != "" }

// fill returns the query's text, with a number in place of each {?}.
func (d *dialect) fill(query Query, numbers ...int64) string {
	text := d.statements[query].text
	for _, n := range numbers {
		text = strings.Replace(text, slot, strconv.FormatInt(n, 10), 1)
	}
	return text
}

// dialectNames lists the query files, except common.sql.
func dialectNames() (names []string) {
	files, _ := fs.ReadDir(queryFiles, "queries") // an embedded folder is always there
	for _, file := range files {
		if file.Name() != "common.sql" {
			names = append(names, strings.TrimSuffix(file.Name(), ".sql"))
		}
	}
	return names
}

// detectDialect loads the first dialect whose Detect query the database answers.
func (db *DB) detectDialect(ctx context.Context) (err error) {
	refusals, conjunction := errors.New("the database answers"), "neither"
	for _, name := range dialectNames() {
		db.dialect, err = loadDialect(name, "")
		if err != nil {
			return err
		}
		err = db.OnPool(ctx).Row("Detect").Scan(new(any))
		if err == nil {
			return nil
		}
		refusals, conjunction = fmt.Errorf("%w %s as %s (%w)", refusals, conjunction, name, err), "nor"
	}
	if ctx.Err() != nil || IsOutage(refusals) || IsDisconnect(refusals) {
		return fmt.Errorf("reaching the database: %w", refusals)
	}
	return fmt.Errorf("a store needs PostgreSQL or SQLite, and cannot use MySQL, MariaDB or another database; "+
		"give it one of those two, or leave bus.Options.Store unset to keep events in memory: %w", refusals)
}

// loadDialect builds every statement of a dialect, for tables in the given schema, if any.
func loadDialect(name, schema string) (*dialect, error) {
	texts := readQueries("common", name)
	prefix := "plugbus_"
	if schema != "" {
		prefix = quoteIdentifier(schema) + ".plugbus_"
	}
	// bind runs last and in one pass, so nothing in the schema's name is taken for query syntax.
	bind := strings.NewReplacer(`'plugbus_`, `'plugbus_`, `"plugbus_`, `"plugbus_`, "plugbus_", prefix,
		"{schema}", quoteIdentifier(schema), "{?}", slot, "$", texts["Placeholder"])
	include, parameter := regexp.MustCompile(`\{([A-Z]\w*) ?([^{}]*)\}`), regexp.MustCompile(`\$(\d+)`)

	d := &dialect{name: name, statements: map[Query]statement{}}
	for query, text := range texts {
		text, err := expand(text, texts, include)
		if err != nil {
			return nil, fmt.Errorf("query %s of dialect %s: %w", query, name, err)
		}
		bound := statement{text: bind.Replace(text)}
		for _, match := range parameter.FindAllStringSubmatch(text, -1) {
			n, _ := strconv.Atoi(match[1]) // it is all digits
			bound.parameters = max(bound.parameters, n)
		}
		d.statements[query] = bound
	}
	microseconds, err := strconv.Atoi(texts["LeaseLength"])
	if err != nil {
		return nil, fmt.Errorf("setting LeaseLength of dialect %s: %w", name, err)
	}
	d.OneWriter, d.LeaseLength = d.Has("OneWriter"), time.Duration(microseconds)*time.Microsecond
	return d, nil
}

// readQueries returns the text of each entry, joined into one line and without
// comments. An entry replaces one of the same name in an earlier file.
func readQueries(files ...string) map[Query]string {
	header := regexp.MustCompile(`^-- (?:name|fragment|setting): (\w+)`)
	texts := map[Query]string{}
	for _, file := range files {
		content, _ := queryFiles.ReadFile("queries/" + file + ".sql") // the names come from that folder
		var query Query
		for line := range strings.Lines(string(content)) {
			line = strings.TrimSpace(line)
			if match := header.FindStringSubmatch(line); match != nil {
				query = Query(match[1])
				texts[query] = ""
			} else if line != "" && !strings.HasPrefix(line, "--") {
				texts[query] = strings.TrimSpace(texts[query] + " " + line)
			}
		}
	}
	return texts
}

// expand replaces each {Fragment a | b} with its text, the innermost first.
func expand(text string, texts map[Query]string, include *regexp.Regexp) (string, error) {
	const maxIncludes = 100
	for range maxIncludes {
		match := include.FindStringSubmatch(text)
		if match == nil {
			return text, nil
		}
		fragment, found := texts[Query(match[1])]
		if !found {
			return "", fmt.Errorf("the fragment %s is not defined", match[1])
		}
		for i, argument := range strings.Split(match[2], " | ") {
			fragment = strings.ReplaceAll(fragment, "@"+strconv.Itoa(i+1), argument)
		}
		text = strings.Replace(text, match[0], fragment, 1)
	}
	return "", fmt.Errorf("it includes over %d fragments; look for one that includes itself", maxIncludes)
}

func quoteIdentifier(name string) string { return `"` + strings.ReplaceAll(name, `"`, `""`) + `"` }
