package natsstore

import (
	"context"

	"github.com/plugbus/plugbus/bus/internal/driver"
)

// This store keeps no index and no record of discards yet, and its answers say so.

func (s *store) Recent(ctx context.Context, limit int) (driver.Found, error) {
	events, err := s.recent(ctx, limit)
	found := driver.Found{More: len(events) == limit}
	for _, e := range events {
		found.Events = append(found.Events, driver.Retained{Event: e})
	}
	return found, err
}

func (s *store) Unreleased(context.Context, int) (driver.Found, error) {
	return driver.Found{More: true}, nil
}

func (s *store) PrepareLookups() {}

func (s *store) Lookup(context.Context, driver.Term, int) (driver.Found, error) {
	return driver.Found{Unsearched: true}, nil
}

func (s *store) Fates(context.Context, []driver.Retained) (map[driver.ID][]driver.Fate, error) {
	return map[driver.ID][]driver.Fate{}, nil
}
