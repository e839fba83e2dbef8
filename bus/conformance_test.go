package bus_test

import (
	"testing"

	"go.uber.org/goleak"

	"github.com/plugbus/plugbus/bus"
	"github.com/plugbus/plugbus/bus/internal/conformance"
	"github.com/plugbus/plugbus/internal/testenv"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestGuaranteesInMemory(t *testing.T) {
	conformance.Run(t, conformance.Subject{New: func(t *testing.T) conformance.Backend {
		return conformance.Backend{DB: testenv.SQLite(t), Open: func(*testing.T) bus.Store { return bus.Store{} }}
	}})
}
