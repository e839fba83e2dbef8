package main

import (
	"context"
	"fmt"
	"io"
	"maps"
	"net/url"
	"slices"

	"github.com/alecthomas/kong"

	"github.com/plugbus/plugbus/bus"
	"github.com/plugbus/plugbus/internal/library/consoleapi"
)

type deadCommands struct {
	List    deadListCommand    `cmd:"" help:"List the dead letters of one module, or of all."`
	Causes  deadCausesCommand  `cmd:"" help:"Count dead letters by topic and error, the largest group first."`
	Show    deadShowCommand    `cmd:"" help:"Show a dead letter's error, stack and payload."`
	Redrive deadRedriveCommand `cmd:"" help:"Give dead letters back to their module, with fresh attempts."`
	Discard deadDiscardCommand `cmd:"" help:"Delete dead letters for good."`
}

var deadLetters = eventKind{command: "dead", noun: "dead letter"}

type deadListCommand struct {
	listArguments
	letterFilter
}

func (c *deadListCommand) Run(ctx context.Context, command *kong.Context) error {
	filter, err := c.checkedQuery(ctx, &c.consoleFlags, c.Module)
	if err != nil {
		return err
	}
	return listing[consoleapi.Letters, consoleapi.Letter]{
		kind:    deadLetters,
		filter:  filter,
		mayHave: func(client consoleapi.Client) bool { return client.Dead > 0 },
		unpack:  func(page consoleapi.Letters) ([]consoleapi.Letter, int64) { return page.Letters, page.Next },
		header:  []any{"MODULE", "ID", "TOPIC", "KEY", "ATTEMPTS", "DIED", "ERROR"},
		row: func(l consoleapi.Letter) []any {
			return []any{l.Client, l.ID, l.Topic, shortenedKey(l.Key), l.Attempts, localTime(l.DiedAt), shortened(l.Error, 100)}
		},
	}.print(ctx, command.Stdout, &c.listArguments)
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

type deadRedriveCommand struct{ letterSelection }

func (c *deadRedriveCommand) Run(ctx context.Context, command *kong.Context) error {
	return c.applyToLetters(ctx, command.Stdout, "redrive", "Redrove")
}

type deadDiscardCommand struct{ letterSelection }

func (c *deadDiscardCommand) Run(ctx context.Context, command *kong.Context) error {
	return c.applyToLetters(ctx, command.Stdout, "discard", "Discarded")
}
