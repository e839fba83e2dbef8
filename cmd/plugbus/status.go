package main

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"strconv"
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
		err = printClients(command.Stdout, status.Clients)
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

func printClients(out io.Writer, clients []consoleapi.Client) error {
	t := newTable(out)
	// A new column goes last, for scripts that count them.
	t.row("MODULE", "STATE", "BACKLOG", "OLDEST", "DEAD", "HANDLED", "RETRIED", "DROPPED", "WAITING")
	for _, c := range clients {
		var problems []string
		for _, p := range c.Problems {
			problems = append(problems, string(p))
		}
		oldest := "-"
		if c.Backlog > 0 {
			oldest = (time.Duration(c.OldestSeconds) * time.Second).String()
		}
		waiting := "-"
		if c.Waiting != nil {
			waiting = strconv.Itoa(*c.Waiting)
		}
		state := cmp.Or(strings.Join(problems, ","), "ok")
		if c.Off {
			state = "off"
		}
		t.row(c.Name, state, c.Backlog, oldest, c.Dead, c.Handled, c.Retried, c.Dropped, waiting)
	}
	for _, c := range clients {
		if c.Error != "" {
			t.row(fmt.Sprintf("%s is failing: %s", c.Name, shortened(c.Error, 200)))
		}
		if len(c.Orphaned) > 0 {
			t.row(fmt.Sprintf("%s has a stored backlog of topics that no code subscribes to: %s", c.Name, strings.Join(c.Orphaned, ", ")))
		}
	}
	return t.Flush()
}
