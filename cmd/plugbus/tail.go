package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/url"
	"strings"
	"time"

	"github.com/alecthomas/kong"

	"github.com/plugbus/plugbus/internal/library/consoleapi"
)

const tailInterval = 250 * time.Millisecond

type tailCommand struct {
	consoleFlags
	Search []string `arg:"" optional:"" help:"Show only events whose key, topic or ID holds each of these words."`
}

// Run follows the history until it is interrupted. Once it has begun, it waits for an app that is restarting.
func (c *tailCommand) Run(ctx context.Context, command *kong.Context) error {
	query := url.Values{"q": {strings.Join(c.Search, " ")}}
	for connected := false; ; {
		tail, err := apiGet[consoleapi.Tail](ctx, &c.consoleFlags, "tail", query)
		exit, _ := errors.AsType[exitError](err)
		switch begun := query.Has("after"); {
		case ctx.Err() != nil:
			return nil
		case err == nil:
			if !begun && len(tail.Entries) == 0 {
				fmt.Fprintln(command.Stderr, "plugbus: waiting for events; Ctrl-C stops")
			}
			if tail.Missed > 0 {
				fmt.Fprintf(command.Stderr, "plugbus: missed %d entries, which left the history before they were read\n", tail.Missed)
			}
			if err := c.print(command.Stdout, tail.Entries); err != nil {
				return err
			}
			query.Set("after", tail.Next)
		case !begun || exit.code != exitUnreachable:
			return err
		case connected:
			fmt.Fprintln(command.Stderr, "plugbus: lost the console; waiting for it to return")
		}
		if connected = err == nil; len(tail.Entries) < consoleapi.MaxEntries {
			select {
			case <-ctx.Done():
			case <-time.After(tailInterval):
			}
		}
	}
}

func (c *tailCommand) print(out io.Writer, entries []consoleapi.Entry) (err error) {
	for _, e := range entries {
		if c.JSON {
			err = printJSON(out, e)
		} else {
			_, err = fmt.Fprintln(out, oneLine(entryLine(e)))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// entryLine uses fixed widths, because the lines to come are not known.
func entryLine(e consoleapi.Entry) string {
	at, what, failure := e.PublishedAt, "published", ""
	if a := e.Attempt; a != nil {
		if at, what = a.End, a.Outcome; a.Error != "" {
			failure = fmt.Sprintf("  attempt %d: %s", a.Number, shortened(a.Error, 200))
		}
	}
	return fmt.Sprintf("%s  %-9s  %-14s  %-16s  %-16s  %s%s", at.Local().Format("15:04:05.000"), what, e.Client, e.Topic, shortened(e.Key, 60), e.ID, failure)
}
