package main

import (
	"context"

	"github.com/alecthomas/kong"

	"github.com/plugbus/plugbus/internal/library/consoleapi"
)

type waitingCommands struct {
	List   waitingListCommand   `cmd:"" help:"List the waiting events of one module, or of all."`
	Retry  waitingRetryCommand  `cmd:"" help:"Try waiting events now. The attempt counts like any other."`
	GiveUp waitingGiveUpCommand `cmd:"" help:"Make waiting events dead letters, so that later events of their keys run."`
}

var waitingEvents = eventKind{command: "waiting", noun: "waiting event"}

type waitingListCommand struct{ listArguments }

func (c *waitingListCommand) Run(ctx context.Context, command *kong.Context) error {
	return listing[consoleapi.WaitingEvents, consoleapi.WaitingEvent]{
		kind: waitingEvents,
		// An older console gives no count. Asking it anyway ends in an error, and not in a list that is wrongly empty.
		mayHave: func(client consoleapi.Client) bool { return client.Waiting == nil || *client.Waiting > 0 },
		unpack:  func(page consoleapi.WaitingEvents) ([]consoleapi.WaitingEvent, int64) { return page.Events, page.Next },
		header:  []any{"MODULE", "ID", "TOPIC", "KEY", "ATTEMPTS", "NEXT", "ERROR"},
		row: func(e consoleapi.WaitingEvent) []any {
			return []any{e.Client, e.ID, e.Topic, shortenedKey(e.Key), e.Attempts, localTime(e.RetryAt), shortened(e.Error, 100)}
		},
	}.print(ctx, command.Stdout, &c.listArguments)
}

type waitingRetryCommand struct{ selection }

func (c *waitingRetryCommand) Run(ctx context.Context, command *kong.Context) error {
	return c.apply(ctx, command.Stdout, waitingEvents, "retry", "Retrying")
}

type waitingGiveUpCommand struct{ selection }

func (c *waitingGiveUpCommand) Run(ctx context.Context, command *kong.Context) error {
	return c.apply(ctx, command.Stdout, waitingEvents, "give-up", "Gave up")
}
