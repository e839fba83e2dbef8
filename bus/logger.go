package bus

import (
	"cmp"
	"context"
	"log/slog"

	"github.com/plugbus/plugbus/bus/internal/observe"
)

// Logger returns base with the fields module, topic and event (the ID) of the
// handler that ctx belongs to. Outside a handler it returns base. A nil base
// stands for [slog.Default].
func Logger(ctx context.Context, base *slog.Logger) *slog.Logger {
	base = cmp.Or(base, slog.Default())
	h, ok := ctx.Value(observe.HandlingKey{}).(observe.Handling)
	if !ok {
		return base
	}
	return base.With(slog.String("module", h.Client), slog.String("topic", h.Event.Topic), slog.String("event", h.Event.ID.String()))
}
