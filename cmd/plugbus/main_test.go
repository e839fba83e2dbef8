package main

import (
	"strings"
	"testing"

	"github.com/alecthomas/kong"
	"github.com/stretchr/testify/require"
)

func TestMistakeShowsTheFormOfItsCommand(t *testing.T) {
	for typed, want := range map[string]string{
		"dead show 019b5a3e-7c00-7a41-9f3b-5d2c8e61b0a7": "usage: plugbus dead show <module> <id>",
		"dead redrive --all":                             "usage: plugbus dead redrive <module>",
		"new ledger --handler=transaction":               `"event","tx","batch"`,
		"--json status":                                  "the flags last",
	} {
		_, err := parse(kong.Must(&commands{}), strings.Fields(typed))
		require.ErrorContains(t, err, want)
		var exit exitError
		require.ErrorAs(t, err, &exit)
		require.Equal(t, exitUsage, exit.code)
	}
}

func TestNoCommandAndHelpPrintTheHelp(t *testing.T) {
	for typed, want := range map[string]string{
		"": "dead redrive", "help": "dead redrive", "help new": "--subscribes",
		"help dead discard": "module's dead letters", "help waiting give-up": "module's waiting events",
	} {
		var out strings.Builder
		parser := kong.Must(&commands{}, kong.Writers(&out, &out), kong.Exit(func(code int) { panic(code) }))
		require.PanicsWithValue(t, 0, func() { _, _ = parse(parser, strings.Fields(typed)) })
		require.Contains(t, out.String(), want)
	}
}
