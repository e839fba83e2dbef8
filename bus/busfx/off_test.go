package busfx_test

import (
	"testing"

	"github.com/stretchr/testify/require"
	"go.uber.org/fx"

	"github.com/plugbus/plugbus/bus"
	"github.com/plugbus/plugbus/bus/busfx"
)

func TestAModuleThatIsOffRunsNothingAndItsSubscribersStart(t *testing.T) {
	source := sourceModule(fx.Invoke(func() error { return errBoom }))
	for _, off := range []busfx.Module{source.Off(), source.Off().Elsewhere(), source.Elsewhere().Off()} {
		var b *bus.Bus
		app := quietApp(busfx.Register(off, sinkModule(fx.Provide(ignore))), fx.Populate(&b))
		require.NoError(t, app.Start(t.Context()))
		stats, err := b.Stats(t.Context())
		require.NoError(t, err)
		require.Equal(t, map[string]bool{"sink": false, "source": true}, map[string]bool{stats[0].Client: stats[0].Off, stats[1].Client: stats[1].Off})
		require.NoError(t, app.Stop(t.Context()))
	}
}
