package main

import (
	"strings"
	"testing"
	"unicode"

	"github.com/stretchr/testify/require"
)

func FuzzRejoiningTopicsLosesNoTextAndNoFlag(f *testing.F) {
	for _, seed := range []string{"new x --subscribes a, b ,c --publishes d,", "new , ,", "new x --subscribes a, --handler tx", "dead list a, b", ""} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, line string) {
		args := strings.Split(line, " ")
		joined := rejoinTopics(args)
		require.Equal(t, strings.Join(args, ""), strings.Join(joined, ""))
		flags := func(args []string) int { return strings.Count(" "+strings.Join(args, " "), " -") }
		require.Equal(t, flags(args), flags(joined))
		if args[0] != "new" {
			require.Equal(t, args, joined)
		}
	})
}

func FuzzAnEventsTextCannotControlTheTerminal(f *testing.F) {
	for _, seed := range []string{"plain", "a\tb\r\n", "\x1b[2J", "\u009b\xff", strings.Repeat("é", 200)} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		require.False(t, strings.ContainsFunc(oneLine(text), unicode.IsControl))
		require.False(t, strings.ContainsFunc(oneLine(shortenedKey(text)), unicode.IsControl))
		require.False(t, strings.ContainsFunc(block(text), func(r rune) bool { return unicode.IsControl(r) && r != '\n' && r != '\t' }))
	})
}
