package bustest_test

import (
	"fmt"
	"io"
	"testing"

	"github.com/plugbus/plugbus/bus/bustest"
	"github.com/plugbus/plugbus/bus/internal/conformance"
	"github.com/plugbus/plugbus/internal/testenv"
)

func TestFakeConforms(t *testing.T) {
	conformance.Run(t, conformance.Subject{
		New: func(t *testing.T) conformance.Backend {
			return conformance.Backend{DB: testenv.SQLite(t), OpenFake: func(t *testing.T, log io.Writer) conformance.Fake {
				return bustest.New(redirectedLog{t, log})
			}}
		},
		Skip: map[string]string{
			"Isolation/AStuckSubscriberDelaysNobodyElse": "the fake runs one handler at a time, so a stuck one delays all",
			"Order/SeveralWorkersRunKeysSideBySide":      "the fake runs one handler at a time",
		},
	})
}

// redirectedLog is a test whose Log goes to a writer.
type redirectedLog struct {
	testing.TB
	to io.Writer
}

func (r redirectedLog) Log(args ...any) { _, _ = fmt.Fprintln(r.to, args...) }
