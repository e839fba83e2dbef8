// Package suggest finds the name that someone probably meant to type.
package suggest

import (
	"fmt"
	"strings"
)

// DidYouMean returns `did you mean "x"?` for the known name nearest to typed,
// or the fallback if none is near.
func DidYouMean(typed string, known []string, fallback string) string {
	best, limit := "", max(2, len(typed)/3)+1
	for _, name := range known {
		if len(typed) > len(name)+limit {
			continue
		}
		d := distance(strings.ToLower(typed), strings.ToLower(name))
		if d < limit || d == limit && name < best {
			best, limit = name, d
		}
	}
	if best == "" {
		return fallback
	}
	return fmt.Sprintf("did you mean %q?", best)
}

// distance is the Levenshtein distance. It is written out because package bus
// may depend on nothing but the standard library.
func distance(a, b string) int {
	row := make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := range len(a) {
		diagonal := row[0]
		row[0] = i + 1
		for j := range len(b) {
			if a[i] != b[j] {
				diagonal++
			}
			diagonal, row[j+1] = row[j+1], min(diagonal, row[j]+1, row[j+1]+1)
		}
	}
	return row[len(b)]
}
