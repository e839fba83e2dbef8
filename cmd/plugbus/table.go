package main

import (
	"encoding/json"
	"fmt"
	"io"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"
	"unicode"
)

// table lines up columns of text from outside. Nothing shows until Flush.
type table struct{ *tabwriter.Writer }

func newTable(out io.Writer) table { return table{tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)} }

func (t table) row(cells ...any) {
	texts := make([]string, len(cells))
	for i, cell := range cells {
		texts[i] = oneLine(fmt.Sprint(cell))
	}
	fmt.Fprintln(t, strings.Join(texts, "\t"))
}

// oneLine spells out each character that a terminal would obey instead of show.
func oneLine(text string) string { return escapeExcept(text, "") }

// block is oneLine for text that keeps its lines and tabs. It is indented, so
// that none of its lines can pass for the command's own.
func block(text string) string {
	text = strings.TrimRight(strings.ReplaceAll(text, "\r\n", "\n"), "\n")
	return "  " + strings.ReplaceAll(escapeExcept(text, "\n\t"), "\n", "\n  ")
}

func escapeExcept(text, kept string) string {
	var safe strings.Builder
	for _, r := range text {
		if unicode.IsGraphic(r) || strings.ContainsRune(kept, r) {
			safe.WriteRune(r)
		} else {
			safe.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		}
	}
	return safe.String()
}

func shortened(text string, limit int) string {
	if runes := []rune(text); len(runes) > limit {
		return string(runes[:limit-1]) + "…"
	}
	return text
}

// shortenedKey leaves out the middle, as keys tend to differ at their ends.
func shortenedKey(key string) string {
	const start, end = 24, 35
	if runes := []rune(key); len(runes) > start+1+end {
		return string(runes[:start]) + "…" + string(runes[len(runes)-end:])
	}
	return key
}

func localTime(t time.Time) string { return t.Local().Format(time.DateTime) }

// printJSON prints the value on one line.
func printJSON[T any](out io.Writer, value T) error {
	encoder := json.NewEncoder(out)
	encoder.SetEscapeHTML(false)
	return encoder.Encode(value)
}

func printJSONLines[T any](out io.Writer, values []T) error {
	for _, value := range values {
		if err := printJSON(out, value); err != nil {
			return err
		}
	}
	return nil
}
