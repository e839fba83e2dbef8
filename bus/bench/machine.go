package main

import (
	"context"
	"fmt"
	"runtime"

	"github.com/shirou/gopsutil/v4/cpu"
)

// describeMachine names what the figures depend on.
func describeMachine(ctx context.Context) (string, error) {
	processors, err := cpu.InfoWithContext(ctx)
	if err != nil {
		return "", fmt.Errorf("naming the processor: %w", err)
	}
	model := "Unknown processor"
	if len(processors) > 0 {
		model = processors[0].ModelName
	}
	return fmt.Sprintf("%s, %d cores, %s/%s, %s", model, runtime.GOMAXPROCS(0), runtime.GOOS, runtime.GOARCH, runtime.Version()), nil
}
