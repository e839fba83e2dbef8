package main

import (
	"fmt"
	"math"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/olekukonko/tablewriter"
	"github.com/olekukonko/tablewriter/renderer"
	"github.com/olekukonko/tablewriter/tw"
)

// blank stands for a figure that was not measured.
const blank = "–"

// table is a section's result.
type table struct {
	header []string
	rows   [][]string
	notes  []string // what else the figures depend on
	below  *table   // a second table, or nil
	chart  []byte   // SVG, or nil
}

func newTable(header ...string) *table { return &table{header: header} }

func (t *table) add(cells ...string) { t.rows = append(t.rows, cells) }

// addSamples adds a row to a table whose columns are named after peers.
func (t *table) addSamples(title string, samples map[string]sample) {
	cells := []string{title}
	for _, name := range t.header[1:] {
		cells = append(cells, samples[name].String())
	}
	t.add(cells...)
}

func (t *table) markdown() (string, error) {
	var text strings.Builder
	w := tablewriter.NewTable(&text, tablewriter.WithRenderer(renderer.NewMarkdown()),
		tablewriter.WithHeaderAutoFormat(tw.Off), tablewriter.WithAlignment(tw.MakeAlign(len(t.header), tw.AlignLeft)))
	w.Header(t.header)
	if err := w.Bulk(t.rows); err != nil {
		return "", err
	}
	if err := w.Render(); err != nil || t.below == nil {
		return text.String(), err
	}
	below, err := t.below.markdown()
	return text.String() + "\n" + below, err
}

// number writes about three digits of a small figure, and all of a large one.
func number(x float64) string {
	switch size := math.Abs(x); {
	case math.IsNaN(x):
		return blank
	case size < 10:
		return fmt.Sprintf("%.2f", x)
	case size < 100:
		return fmt.Sprintf("%.1f", x)
	}
	return humanize.Comma(int64(math.Round(x)))
}

// atLeast and atMost write a figure with its goal, and say whether it is met.
func atLeast(x, goal float64, unit string) string { return verdict(x, "≥", goal, unit, x >= goal) }
func atMost(x, goal float64, unit string) string  { return verdict(x, "≤", goal, unit, x <= goal) }

func verdict(x float64, relation string, goal float64, unit string, met bool) string {
	if math.IsNaN(x) {
		return blank
	}
	outcome := "**missed**"
	if met {
		outcome = "met"
	}
	return fmt.Sprintf("%s%s (goal %s %g%s: %s)", number(x), unit, relation, goal, unit, outcome)
}

// times writes a ratio that has no goal.
func times(ratio float64) string {
	if math.IsNaN(ratio) {
		return blank
	}
	return number(ratio) + "×"
}
