package main

import (
	"fmt"
	"net/url"
)

// operatorCommands talk to a running app through its console's JSON API.
type operatorCommands struct {
	Status  statusCommand   `cmd:"" help:"Show each module's queue. Exits with 3 if one needs attention."`
	Tail    tailCommand     `cmd:"" help:"Follow events and attempts as they happen."`
	Waiting waitingCommands `cmd:"" set:"events=waiting events" help:"List, retry or give up events that wait for another attempt."`
	Dead    deadCommands    `cmd:"" set:"events=dead letters" help:"List, group, show, redrive or discard dead letters."`
	Timers  timersCommand   `cmd:"" help:"List the next timers to fall due, of one module or of all."`
}

// eventKind is dead letters or waiting events, whose commands work alike.
type eventKind struct {
	command string // also the route that lists them
	noun    string // in the singular
}

// none is what an empty list says.
func (k eventKind) none(filter url.Values) string {
	if len(filter) > 0 {
		return "No " + k.noun + "s match."
	}
	return "No " + k.noun + "s."
}

// The operator commands' exit codes. Any other failure is 1.
const (
	exitUsage       = 2
	exitAttention   = 3
	exitNotFound    = 4
	exitRefused     = 5
	exitUnreachable = 6
)

// exitError is an error with its own exit code.
type exitError struct {
	error
	code int
}

func exitWith(code int, format string, args ...any) error {
	return exitError{fmt.Errorf(format, args...), code}
}

// ExitCode implements kong.ExitCoder.
func (e exitError) ExitCode() int { return e.code }
