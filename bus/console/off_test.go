package console_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/plugbus/plugbus/bus"
	"github.com/plugbus/plugbus/bus/console"
)

func TestAModuleThatIsOffShowsSoAndHasNoProblem(t *testing.T) {
	r := emptyRig(t, bus.Store{}, console.Options{})
	require.NoError(t, r.bus.RegisterOff(bus.NewManifest("mail")))
	require.NoError(t, r.bus.Pause(t.Context(), "mail"))
	require.True(t, r.status("mail").Off)
	require.Empty(t, r.status("mail").Problems)
}
