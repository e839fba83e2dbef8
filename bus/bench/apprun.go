package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"runtime"
	"time"
)

// appPlan is one run of an app, from its start to its stop.
type appPlan struct {
	Store           appStore
	Modules, Topics int
	// After its start the app is left idle for this long, and then gets this many
	// events. With no events, it stops as soon as it has started.
	Idle   time.Duration
	Events int
}

// appFigures is what such a run cost.
type appFigures struct {
	StartSeconds    float64
	Start           usage // in all
	Idle, Busy      usage // in each second
	EventsASecond   float64
	PeakConnections int
	MemoryBytes     float64
}

// inOwnProcess follows the plan in a copy of this program, so that the memory
// and CPU are the app's alone, and a restart inherits nothing but the store.
func (p appPlan) inOwnProcess(ctx context.Context) (appFigures, error) {
	self, err := os.Executable()
	if err != nil {
		return appFigures{}, err
	}
	plan, err := json.Marshal(p)
	if err != nil {
		return appFigures{}, err
	}
	cmd := exec.CommandContext(ctx, self, "--app", string(plan))
	cmd.Stderr = os.Stderr
	output, err := cmd.Output()
	if err != nil {
		return appFigures{}, fmt.Errorf("the app failed: %w", err)
	}
	var figures appFigures
	err = json.Unmarshal(output, &figures)
	return figures, err
}

// serveApp is such a process. The plan and the figures are JSON.
func serveApp(ctx context.Context, plan string, out io.Writer) error {
	var p appPlan
	if err := json.Unmarshal([]byte(plan), &p); err != nil {
		return fmt.Errorf("reading --app: %w", err)
	}
	figures, err := p.follow(ctx)
	if err != nil {
		return err
	}
	return json.NewEncoder(out).Encode(figures)
}

func (p appPlan) follow(ctx context.Context) (figures appFigures, err error) {
	greetings := newLedger(sparse(p.Modules), 1, false)
	trickle := newLedger(fanOut(1), p.Events, false)
	// A trickled event that strays to another module is a fault in the first ledger.
	handlers := append([]handler{func(o order) {
		if o.Item == trickled {
			trickle.handlers[0](o)
		} else {
			greetings.handlers[0](o)
		}
	}}, greetings.handlers[1:]...)
	memoryBefore := heapAndStacks()

	var a app
	defer func() {
		stopErr := a.stop(ctx)
		err = errors.Join(err, stopErr, greetings.err(), trickle.err())
	}()
	began := time.Now()
	if err := a.start(ctx, p.Store, p.Topics, handlers); err != nil {
		return figures, err
	}
	if err := a.greetAll(ctx); err != nil {
		return figures, err
	}
	if err := greetings.wait(ctx); err != nil {
		return figures, err
	}
	figures.StartSeconds = time.Since(began).Seconds()
	figures.Start, err = a.used()
	figures.PeakConnections = a.counter.read().peak
	if err != nil || p.Events == 0 {
		return figures, err
	}

	time.Sleep(p.Idle / 4) // for the store to acknowledge the greetings
	figures.Idle, _, err = a.usedDuring(func() error {
		time.Sleep(p.Idle)
		return nil
	})
	if err != nil {
		return figures, err
	}

	var seconds float64
	figures.Busy, seconds, err = a.usedDuring(func() error {
		if err := a.trickle(ctx, p.Events); err != nil {
			return err
		}
		return trickle.wait(ctx)
	})
	if err != nil {
		return figures, err
	}
	figures.EventsASecond = float64(p.Events) / seconds
	figures.PeakConnections = a.counter.read().peak
	figures.MemoryBytes = heapAndStacks() - memoryBefore
	return figures, nil
}

// heapAndStacks counts stacks too, as each module has goroutines.
func heapAndStacks() float64 {
	heap := liveHeap()
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return heap + float64(stats.StackInuse)
}
