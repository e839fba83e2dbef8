package main

import (
	"context"
	"maps"
	"net/url"
	"strings"

	"github.com/plugbus/plugbus/internal/library/consoleapi"
)

// letterFilter is the flags that pick a group of dead letters. They are
// pointers, so that an empty shell variable is a mistake, and not all letters.
type letterFilter struct {
	Cause *string `placeholder:"ID" help:"Only the letters of this cause, from 'plugbus dead causes'."`
	Match *string `placeholder:"WORDS" help:"Only the letters whose topic, key, ID or error holds each of these words, in any case."`
}

// query returns the filter as the console takes it, which is empty without the flags.
func (f letterFilter) query() (url.Values, error) {
	query := url.Values{}
	if f.Cause != nil {
		query.Set("cause", strings.TrimSpace(*f.Cause))
	}
	if f.Match != nil {
		query.Set("q", strings.TrimSpace(*f.Match))
	}
	for _, values := range query {
		if values[0] == "" {
			return nil, exitWith(exitUsage, "--cause or --match is empty; give it a value, or leave it out")
		}
	}
	return query, nil
}

// checkedQuery is query, once the console has shown that it knows filters. An older one would list all letters.
func (f letterFilter) checkedQuery(ctx context.Context, console *consoleFlags, module string) (url.Values, error) {
	query, err := f.query()
	if err != nil || len(query) == 0 {
		return query, err
	}
	_, err = apiGet[consoleapi.Causes](ctx, console, "causes", withClient(query, module))
	return query, err
}

func withClient(query url.Values, client string) url.Values {
	with := url.Values{"client": {client}}
	maps.Copy(with, query)
	return with
}
