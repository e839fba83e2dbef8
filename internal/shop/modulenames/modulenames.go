// Package modulenames reads the names of modules that a user has typed.
package modulenames

import (
	"fmt"
	"slices"
	"strings"

	"github.com/plugbus/plugbus/bus/busfx"
	"github.com/plugbus/plugbus/internal/library/suggest"
)

// Find returns the modules' own names for the typed ones, whatever their case and surrounding space.
func Find(modules []busfx.Module, typed []string) (map[string]bool, error) {
	var known []string
	for _, module := range modules {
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
