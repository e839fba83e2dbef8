package main

import (
	"context"
	"fmt"
	"io"
	"net/url"
	"time"

	"github.com/alecthomas/kong"

	"github.com/plugbus/plugbus/internal/library/consoleapi"
)

// maxCausesWait ends the wait for a console whose letters change faster than it reads them.
const maxCausesWait = time.Minute

type deadCausesCommand struct {
	listArguments
	letterFilter
}

func (c *deadCausesCommand) Run(ctx context.Context, command *kong.Context) error {
	filter, err := c.query()
	if err != nil {
		return err
	}
	answer, err := readCauses(ctx, &c.consoleFlags, withClient(filter, c.Module))
	if err != nil {
		return err
	}
	if c.JSON {
		err = printJSONLines(command.Stdout, answer.Causes)
	} else {
		err = printCauses(command.Stdout, answer.Causes, filter)
	}
	if answer.Covered != "" {
		fmt.Fprintln(command.Stderr, oneLine(answer.Covered))
	}
	return err
}

// readCauses asks until the console has read all letters, of which it reads a second's worth each time.
func readCauses(ctx context.Context, console *consoleFlags, query url.Values) (consoleapi.Causes, error) {
	deadline := time.Now().Add(maxCausesWait)
	for {
		answer, err := apiGet[consoleapi.Causes](ctx, console, "causes", query)
		if err != nil || !answer.Reading || time.Now().After(deadline) {
			return answer, err
		}
	}
}

func printCauses(out io.Writer, causes []consoleapi.Cause, filter url.Values) error {
	t := newTable(out)
	if len(causes) == 0 {
		t.row(deadLetters.none(filter))
		return t.Flush()
	}
	t.row("MODULE", "CAUSE", "LETTERS", "TOPIC", "FIRST", "LAST", "ERROR")
	for _, c := range causes {
		t.row(c.Client, c.ID, c.Count, c.Topic, localTime(c.First), localTime(c.Last), shortened(c.Error, 200))
	}
	return t.Flush()
}
