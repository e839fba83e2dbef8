package main

import (
	"context"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/alecthomas/kong"

	"github.com/plugbus/plugbus/internal/library/consoleapi"
)

type statusCommand struct{ consoleFlags }

func (c *statusCommand) Run(ctx context.Context, command *kong.Context) error {
	status, err := apiGet[consoleapi.Status](ctx, &c.consoleFlags, "status", nil)
	if err != nil {
		return err
	}
	if c.JSON {
		err = printJSON(command.Stdout, status)
	} else {
		err = printStatus(command.Stdout, status)
	}
	var troubled []string
	for _, client := range status.Clients {
		if len(client.Problems) > 0 {
			troubled = append(troubled, oneLine(client.Name))
		}
	}
	if err == nil && len(troubled) > 0 {
		return exitWith(exitAttention, "needs attention: %s", strings.Join(troubled, ", "))
	}
	return err
}

// notKnown stands for a figure that this console cannot give.
const notKnown = "-"

func printStatus(out io.Writer, status consoleapi.Status) error {
	countsTimers := status.Publications != nil // the two came in one release
	t := newTable(out)
	// A new column goes last, for scripts that count them.
	t.row("MODULE", "STATE", "BACKLOG", "OLDEST", "DEAD", "HANDLED", "RETRIED", "DROPPED", "WAITING", "TIMERS")
	for _, c := range status.Clients {
		var oldest, handled, retried, waiting, timers any = notKnown, notKnown, notKnown, notKnown, notKnown
		if c.Backlog > 0 {
			oldest = time.Duration(c.OldestSeconds) * time.Second
		}
		if c.Off || !c.Elsewhere {
			handled, retried = c.Handled, c.Retried
		}
		if c.Waiting != nil {
			waiting = *c.Waiting
		}
		if countsTimers {
			timers = c.Timers
		}
		t.row(c.Name, stateOf(c), c.Backlog, oldest, c.Dead, handled, retried, c.Dropped, waiting, timers)
	}
	for _, c := range status.Clients {
		if c.Error != "" {
			t.row(fmt.Sprintf("%s is failing: %s", c.Name, shortened(c.Error, 200)))
		}
		if c.DeadError != "" {
			t.row(fmt.Sprintf("%s has dead letters, such as: %s", c.Name, shortened(c.DeadError, 200)))
		}
		if len(c.Orphaned) > 0 {
			t.row(fmt.Sprintf("%s has a stored backlog of topics that no code subscribes to: %s", c.Name, strings.Join(c.Orphaned, ", ")))
		}
	}
	return t.Flush()
}

func stateOf(c consoleapi.Client) string {
	var problems []string
	for _, p := range c.Problems {
		problems = append(problems, string(p))
	}
	switch {
	case c.Off:
		return "off"
	case len(problems) > 0:
		return strings.Join(problems, ",")
	case c.Elsewhere:
		return "elsewhere" // and not "ok", as only its own process knows whether it is stuck
	}
	return "ok"
}
