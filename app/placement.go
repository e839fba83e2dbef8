package app

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/plugbus/plugbus/bus/busfx"
	"github.com/plugbus/plugbus/internal/library/suggest"
)

// placed returns the modules as the options place them: here, elsewhere or switched off.
func (c Config) placed(options ServeOptions) ([]busfx.Module, error) {
	if len(options.Modules) > 0 && c.DB == "" && c.NATS == "" {
		return nil, errors.New("events in memory cannot reach another process; with --modules, also give --db or --nats")
	}
	here, err := c.findModules(options.Modules)
	if err != nil {
		return nil, err
	}
	off, err := c.findModules(options.Without)
	if err != nil {
		return nil, err
	}
	placed := slices.Clone(c.Modules)
	for i, module := range c.Modules {
		switch name := module.Manifest().Name(); {
		case off[name] && here[name]:
			return nil, fmt.Errorf("module %q is in both --modules and --without; take it out of one", name)
		case off[name]:
			placed[i] = module.Off()
		case len(here) > 0 && !here[name]:
			placed[i] = module.Elsewhere()
		}
	}
	return placed, nil
}

// findModules returns the modules' own names for those that a user has typed.
func (c Config) findModules(typed []string) (map[string]bool, error) {
	var known []string
	for _, module := range c.Modules {
		known = append(known, module.Manifest().Name())
	}
	found := map[string]bool{}
	for _, name := range typed {
		name = strings.TrimSpace(name)
		i := slices.IndexFunc(known, func(k string) bool { return strings.EqualFold(k, name) })
		if i < 0 {
			return nil, fmt.Errorf("there is no module %q; %s", name, suggest.DidYouMean(name, known, "choose from "+strings.Join(known, ", ")))
		}
		found[known[i]] = true
	}
	return found, nil
}
