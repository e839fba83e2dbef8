package main

import (
	"context"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/plugbus/plugbus/bus"
	"github.com/plugbus/plugbus/internal/library/consoleapi"
)

// selection is the dead letters or waiting events that a command acts on.
type selection struct {
	consoleFlags
	Module string   `arg:"" help:"The module or client."`
	IDs    []bus.ID `arg:"" optional:"" name:"id" help:"The events' IDs."`
	All    bool     `help:"Take all the module's ${events}."`
}

func (s *selection) apply(ctx context.Context, out io.Writer, kind eventKind, route, done string) error {
	if s.All == (len(s.IDs) > 0) {
		verb := strings.ReplaceAll(route, "-", " ")
		return exitWith(exitUsage, "say which %ss to %s, with either IDs or --all", kind.noun, verb)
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
		_, err = fmt.Fprintf(out, "%s %d of the %ss of %s.\n", done, changed.Count, kind.noun, oneLine(s.Module))
	}
	if missing := len(change.IDs) - changed.Count; err == nil && missing > 0 {
		return exitWith(exitNotFound, "%q has no %s for %d of the %d IDs; `plugbus %s list` shows what there is",
			s.Module, kind.noun, missing, len(change.IDs), kind.command)
	}
	return err
}
