package app

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/plugbus/plugbus/bus/busfx"
	"github.com/plugbus/plugbus/internal/library/suggest"
)

// placed returns the modules, with all but the named ones running elsewhere.
// With no names, all run here.
func (c Config) placed(names []string) ([]busfx.Module, error) {
	if len(names) == 0 {
		return c.Modules, nil
	}
	if c.DB == "" && c.NATS == "" {
		return nil, errors.New("events in memory cannot reach another process; with --modules, also give --db or --nats")
	}
	known := make([]string, len(c.Modules))
	placed := make([]busfx.Module, len(c.Modules))
	for i, module := range c.Modules {
		known[i], placed[i] = module.Manifest().Name(), module.Elsewhere()
	}
	for _, name := range names {
		name = strings.TrimSpace(name)
		i := slices.IndexFunc(known, func(k string) bool { return strings.EqualFold(k, name) })
		if i < 0 {
			return nil, fmt.Errorf("there is no module %q; %s", name, suggest.DidYouMean(name, known, "choose from "+strings.Join(known, ", ")))
		}
		placed[i] = c.Modules[i]
	}
	return placed, nil
}
