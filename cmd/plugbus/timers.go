package main

import (
	"context"
	"fmt"
	"io"
	"net/url"

	"github.com/alecthomas/kong"

	"github.com/plugbus/plugbus/internal/library/consoleapi"
)

type timersCommand struct{ listArguments }

func (c *timersCommand) Run(ctx context.Context, command *kong.Context) error {
	page, err := apiGet[consoleapi.Timers](ctx, &c.consoleFlags, "timers", url.Values{"client": {c.Module}})
	if err != nil {
		return err
	}
	if c.JSON {
		err = printJSONLines(command.Stdout, page.Timers)
	} else {
		err = printTimers(command.Stdout, page.Timers)
	}
	if page.More {
		fmt.Fprintf(command.Stderr, "These are the first %d to fall due; `plugbus status` counts them all.\n", len(page.Timers))
	}
	return err
}

func printTimers(out io.Writer, timers []consoleapi.Timer) error {
	t := newTable(out)
	if len(timers) == 0 {
		t.row("No pending timers.")
		return t.Flush()
	}
	t.row("MODULE", "DUE", "TOPIC", "KEY", "NAME")
	for _, timer := range timers {
		t.row(timer.Source, localTime(timer.Due), timer.Topic, shortenedKey(timer.Key), shortenedKey(timer.Name))
	}
	return t.Flush()
}
