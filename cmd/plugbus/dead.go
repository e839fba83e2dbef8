package main

import (
	"context"
	"fmt"
	"io"
	"maps"
	"net/url"
	"slices"
	"strconv"

	"github.com/alecthomas/kong"

	"github.com/plugbus/plugbus/bus"
	"github.com/plugbus/plugbus/internal/library/consoleapi"
)

type deadCommands struct {
	List    deadListCommand    `cmd:"" help:"List the dead letters of one module, or of all."`
	Show    deadShowCommand    `cmd:"" help:"Show a dead letter's error, stack and payload."`
	Redrive deadRedriveCommand `cmd:"" help:"Give dead letters back to their module, with fresh attempts."`
	Discard deadDiscardCommand `cmd:"" help:"Delete dead letters for good."`
}

type deadListCommand struct {
	consoleFlags
	Module string `arg:"" optional:"" help:"The module or client. The default is all."`
}

func (c *deadListCommand) Run(ctx context.Context, command *kong.Context) error {
	t, listed := newTable(command.Stdout), 0
	err := c.eachLetter(ctx, func(l consoleapi.Letter) error {
		if c.JSON {
			return printJSON(command.Stdout, l)
		}
		if listed++; listed == 1 {
			t.row("MODULE", "ID", "TOPIC", "KEY", "ATTEMPTS", "DIED", "ERROR")
		}
		t.row(l.Client, l.ID, l.Topic, shortened(l.Key, 60), l.Attempts, localTime(l.DiedAt), shortened(l.Error, 100))
		return nil
	})
	if err != nil {
		return err
	}
	if listed == 0 && !c.JSON {
		t.row("No dead letters.")
	}
	return t.Flush()
}

func (c *deadListCommand) eachLetter(ctx context.Context, visit func(consoleapi.Letter) error) error {
	clients, err := c.clients(ctx)
	if err != nil {
		return err
	}
	for _, client := range clients {
		query := url.Values{"client": {client}}
		for more := true; more; {
			page, err := apiGet[consoleapi.Letters](ctx, &c.consoleFlags, "dead", query)
			if err != nil {
				return err
			}
			for _, letter := range page.Letters {
				if err := visit(letter); err != nil {
					return err
				}
			}
			query.Set("after", strconv.FormatInt(page.Next, 10))
			more = page.Next > 0
		}
	}
	return nil
}

func (c *deadListCommand) clients(ctx context.Context) (names []string, err error) {
	if c.Module != "" {
		return []string{c.Module}, nil
	}
	status, err := apiGet[consoleapi.Status](ctx, &c.consoleFlags, "status", nil)
	for _, client := range status.Clients {
		if client.Dead > 0 {
			names = append(names, client.Name)
		}
	}
	return names, err
}

type deadShowCommand struct {
	consoleFlags
	Module string `arg:"" help:"The module or client."`
	ID     bus.ID `arg:"" help:"The event's ID."`
}

func (c *deadShowCommand) Run(ctx context.Context, command *kong.Context) error {
	page, err := apiGet[consoleapi.Letters](ctx, &c.consoleFlags, "dead", url.Values{"client": {c.Module}, "id": {c.ID.String()}})
	switch {
	case err != nil:
		return err
	case len(page.Letters) == 0:
		return exitWith(exitNotFound, "%q has no dead letter %s; `plugbus dead list` shows what there is", c.Module, c.ID)
	case c.JSON:
		return printJSON(command.Stdout, page.Letters[0])
	}
	return printLetter(command.Stdout, page.Letters[0])
}

func printLetter(out io.Writer, l consoleapi.Letter) error {
	t := newTable(out)
	t.row("Module", l.Client)
	t.row("ID", l.ID)
	t.row("Topic", l.Topic)
	t.row("Key", l.Key)
	t.row("Published", localTime(l.PublishedAt)+" by "+l.Source)
	t.row("Died", localTime(l.DiedAt))
	t.row("Attempts", l.Attempts)
	t.row("Flow", l.Flow)
	for _, name := range slices.Sorted(maps.Keys(l.Headers)) {
		t.row("Header", name+": "+l.Headers[name])
	}
	err := t.Flush()
	for _, part := range [][2]string{{"Error", l.Error}, {"Payload", l.Payload}, {"Note", l.PayloadNote}, {"Stack", l.Stack}} {
		if title, text := part[0], part[1]; text != "" && err == nil {
			_, err = fmt.Fprintf(out, "\n%s\n%s\n", title, block(text))
		}
	}
	return err
}

// letterSelection is what redrive and discard act on.
type letterSelection struct {
	consoleFlags
	Module string   `arg:"" help:"The module or client."`
	IDs    []bus.ID `arg:"" optional:"" name:"id" help:"The events' IDs."`
	All    bool     `help:"Take all the module's dead letters."`
}

type deadRedriveCommand struct{ letterSelection }

func (c *deadRedriveCommand) Run(ctx context.Context, command *kong.Context) error {
	return c.apply(ctx, command.Stdout, "redrive", "Redrove")
}

type deadDiscardCommand struct{ letterSelection }

func (c *deadDiscardCommand) Run(ctx context.Context, command *kong.Context) error {
	return c.apply(ctx, command.Stdout, "discard", "Discarded")
}

func (s *letterSelection) apply(ctx context.Context, out io.Writer, route, done string) error {
	if s.All == (len(s.IDs) > 0) {
		return exitWith(exitUsage, "say which dead letters to %s, with either IDs or --all", route)
	}
	change := consoleapi.Change{Client: s.Module, All: s.All}
	for _, id := range s.IDs {
		change.IDs = append(change.IDs, id.String())
	}
	change.IDs = slices.Compact(slices.Sorted(slices.Values(change.IDs)))
	changed, err := apiPost(ctx, &s.consoleFlags, route, change)
	if err != nil {
		return err
	}
	if s.JSON {
		err = printJSON(out, changed)
	} else {
		_, err = fmt.Fprintf(out, "%s %d of the dead letters of %s.\n", done, changed.Count, oneLine(s.Module))
	}
	if missing := len(change.IDs) - changed.Count; err == nil && missing > 0 {
		return exitWith(exitNotFound, "%q has no dead letter for %d of the %d IDs; `plugbus dead list` shows what there is", s.Module, missing, len(change.IDs))
	}
	return err
}
