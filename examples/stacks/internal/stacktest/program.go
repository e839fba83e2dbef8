package stacktest

import (
	"context"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/plugbus/plugbus/internal/testenv"
)

// Story is what an example prints.
const Story = `mug: committed
yacht: rolled back, as the card was declined
mug: delivered, attempt 1
mug: delivered, attempt 2
mug: 1 in orders, 1 in shipments
yacht: 0 in orders, 0 in shipments
`

const runMainVariable = "STACKTEST_RUN_MAIN"

// Main is for an example's TestMain. It lets the test binary stand in for the program, which saves a build.
func Main(m *testing.M, main func()) {
	if os.Getenv(runMainVariable) != "" {
		main()
		return
	}
	m.Run()
}

// Program runs the example twice on one database, and then without one.
// It must print want, which has the [Story] once or more.
func Program(t *testing.T, want string) {
	url := testenv.PostgresURL(t)
	db := testenv.OpenPostgres(t, url)
	var mugs []string
	for range 2 {
		stdout, stderr, err := runProgram(t, url)
		require.NoError(t, err, stderr)
		require.Equal(t, want, stdout)

		for range strings.Count(want, Story) {
			mugs = append(mugs, "mug")
		}
		require.Equal(t, mugs, column(t, db, "SELECT item FROM orders"))
		require.Equal(t, mugs, column(t, db, "SELECT item FROM shipments JOIN orders ON orders.id = order_id"))
		require.Len(t, column(t, db, "SELECT topic FROM plugbus_events"), len(mugs))
	}

	_, stderr, err := runProgram(t, "")
	require.Error(t, err)
	require.Contains(t, stderr, "DATABASE_URL is not set")
}

func runProgram(t *testing.T, url string) (stdout, stderr string, err error) {
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	var log strings.Builder
	program := exec.CommandContext(ctx, os.Args[0])
	program.Env = append(os.Environ(), runMainVariable+"=1", "DATABASE_URL="+url)
	program.Stderr = &log
	output, err := program.Output()
	return string(output), log.String(), err
}
