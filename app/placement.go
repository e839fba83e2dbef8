package app

import (
	"errors"
	"slices"

	"github.com/plugbus/plugbus/bus/busfx"
	"github.com/plugbus/plugbus/internal/shop/modulenames"
)

// placed returns the modules, with all but the named ones running elsewhere. With no names, all run here.
func (c Config) placed(names []string) ([]busfx.Module, error) {
	if len(names) == 0 {
		return c.Modules, nil
	}
	if c.DB == "" && c.NATS == "" {
		return nil, errors.New("events in memory cannot reach another process; with --modules, also give --db or --nats")
	}
	here, err := modulenames.Find(c.Modules, names)
	if err != nil {
		return nil, err
	}
	placed := slices.Clone(c.Modules)
	for i, module := range c.Modules {
		if !here[module.Manifest().Name()] {
			placed[i] = module.Elsewhere()
		}
	}
	return placed, nil
}
