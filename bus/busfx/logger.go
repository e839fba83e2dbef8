package busfx

import (
	"context"
	"log/slog"

	"go.uber.org/fx"
	"go.uber.org/fx/fxevent"
	"go.uber.org/zap"
	"go.uber.org/zap/exp/zapslog"

	"github.com/plugbus/plugbus/bus/internal/observe"
)

// Logger returns base with the fields module, topic and event (the ID) of the
// handler that ctx belongs to. Outside a handler it returns base. For log/slog, use [bus.Logger].
func Logger(ctx context.Context, base *zap.Logger) *zap.Logger {
	h, ok := ctx.Value(observe.HandlingKey{}).(observe.Handling)
	if !ok {
		return base
	}
	return base.With(zap.String("module", h.Client), zap.String("topic", h.Event.Topic), zap.Stringer("event", h.Event.ID))
}

// toSlog adapts a zap logger for the bus. It returns nil for nil.
func toSlog(log *zap.Logger) *slog.Logger {
	if log == nil {
		return nil
	}
	// Add no stack traces: they would show only the bus's worker, and the bus
	// logs the stack of a panic itself.
	const never = slog.LevelError + 1
	return slog.New(zapslog.NewHandler(log.Core(), zapslog.WithName(log.Name()), zapslog.AddStacktraceAt(never)))
}

type fxLoggerParams struct {
	fx.In
	Zap   *zap.Logger `optional:"true"`
	Built *builtSoFar `optional:"true"`
}

func newFxLogger(p fxLoggerParams) fxevent.Logger {
	if p.Zap == nil {
		log := &fxevent.SlogLogger{Logger: slog.Default()}
		log.UseLogLevel(slog.LevelDebug)
		return failureLogger{log, p.Built}
	}
	log := &fxevent.ZapLogger{Logger: p.Zap}
	log.UseLogLevel(zap.DebugLevel)
	return failureLogger{log, p.Built}
}
