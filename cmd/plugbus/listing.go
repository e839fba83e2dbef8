package main

import (
	"context"
	"io"
	"net/url"
	"strconv"

	"github.com/plugbus/plugbus/internal/library/consoleapi"
)

// listArguments say whose dead letters, waiting events or timers to list.
type listArguments struct {
	consoleFlags
	Module string `arg:"" optional:"" help:"The module or client. The default is all."`
}

// listing prints the events of one kind, which the console serves in pages.
type listing[Page, Event any] struct {
	kind    eventKind
	filter  url.Values
	mayHave func(consoleapi.Client) bool
	unpack  func(Page) (events []Event, next int64)
	header  []any
	row     func(Event) []any
}

func (l listing[Page, Event]) print(ctx context.Context, out io.Writer, args *listArguments) error {
	t, empty := newTable(out), true
	err := l.each(ctx, args, func(e Event) error {
		if args.JSON {
			return printJSON(out, e)
		}
		if empty {
			t.row(l.header...)
		}
		empty = false
		t.row(l.row(e)...)
		return nil
	})
	if err != nil {
		return err
	}
	if empty && !args.JSON {
		t.row(l.kind.none(l.filter))
	}
	return t.Flush()
}

func (l listing[Page, Event]) each(ctx context.Context, args *listArguments, visit func(Event) error) error {
	clients, err := l.clients(ctx, args)
	if err != nil {
		return err
	}
	for _, client := range clients {
		query := withClient(l.filter, client)
		for more := true; more; {
			page, err := apiGet[Page](ctx, &args.consoleFlags, l.kind.command, query)
			if err != nil {
				return err
			}
			events, next := l.unpack(page)
			for _, e := range events {
				if err := visit(e); err != nil {
					return err
				}
			}
			query.Set("after", strconv.FormatInt(next, 10))
			more = next > 0
		}
	}
	return nil
}

func (l listing[Page, Event]) clients(ctx context.Context, args *listArguments) (names []string, err error) {
	if args.Module != "" {
		return []string{args.Module}, nil
	}
	status, err := apiGet[consoleapi.Status](ctx, &args.consoleFlags, "status", nil)
	for _, client := range status.Clients {
		if l.mayHave(client) {
			names = append(names, client.Name)
		}
	}
	return names, err
}
