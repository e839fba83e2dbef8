// Package standin lets bustest put its fake beneath the wiring of busfx, by
// supplying a type that no app can name.
package standin

import (
	"log/slog"

	"github.com/plugbus/plugbus/bus/internal/seam"
)

// Fake is what a test gives the bus in place of its surroundings.
type Fake struct {
	Store  seam.Store   // replaces the app's store
	Logger *slog.Logger // replaces slog.Default
}
