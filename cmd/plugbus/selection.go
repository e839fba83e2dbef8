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
	count, err := s.send(ctx, out, kind, route, done, change)
	if err != nil {
		return err
	}
	if missing := len(change.IDs) - count; missing > 0 {
		return exitWith(exitNotFound, "%q has no %s for %d of the %d IDs; `plugbus %s list` shows what there is",
			s.Module, kind.noun, missing, len(change.IDs), kind.command)
	}
	if count == 0 && !s.JSON {
		_, err = fmt.Fprintf(out, "It has no %ss.\n", kind.noun)
	}
	return err
}

// send makes the change, and prints how many events it acted on.
func (s *selection) send(ctx context.Context, out io.Writer, kind eventKind, route, done string, change consoleapi.Change) (count int, err error) {
	changed, err := apiPost(ctx, &s.consoleFlags, route, change)
	if err != nil {
		return 0, err
	}
	if s.JSON {
		return changed.Count, printJSON(out, changed)
	}
	_, err = fmt.Fprintf(out, "%s %d of the %ss of %s.\n", done, changed.Count, kind.noun, oneLine(s.Module))
	return changed.Count, err
}

// letterSelection is a selection of dead letters, which may also be a group.
type letterSelection struct {
	selection
	letterFilter
}

func (s *letterSelection) applyToLetters(ctx context.Context, out io.Writer, route, done string) error {
	filtered := s.Cause != nil || s.Match != nil
	switch {
	case filtered && len(s.IDs) > 0, !filtered && !s.All && len(s.IDs) == 0:
		return exitWith(exitUsage, "say which dead letters to %s: with IDs, with --cause or --match, or with --all", route)
	case !filtered:
		return s.apply(ctx, out, deadLetters, route, done)
	}
	filter, err := s.checkedQuery(ctx, &s.consoleFlags, s.Module)
	if err != nil {
		return err
	}
	change := consoleapi.Change{Client: s.Module, All: true, Cause: filter.Get("cause"), Query: filter.Get("q")}
	count, err := s.send(ctx, out, deadLetters, route, done, change)
	if err == nil && count == 0 {
		return exitWith(exitNotFound, "%q has no dead letter that matches; `plugbus dead causes` shows what there is", s.Module)
	}
	return err
}
