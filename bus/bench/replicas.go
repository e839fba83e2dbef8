package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strconv"
	"sync"
	"time"
)

// replicas compares four processes that share one slow subscriber with one process.
func replicas(ctx context.Context, r *run) (*table, error) {
	const eventsEach = 250
	joining := r.duration(1500 * time.Millisecond)
	s := shape{publishers: 8, topics: 1, subscribers: 1}
	took, err := r.inTurns(
		timed(ctx, "one", inProcesses(1, 0), s, r.count(eventsEach)),
		timed(ctx, "four", inProcesses(4, joining), s, r.count(4*eventsEach)))
	if err != nil {
		return nil, err
	}
	t := newTable("Processes", "Events a second", "Speed over one")
	t.notes = []string{natsVersion()}
	t.add("1", took["one"].perSecond().String(), blank)
	t.add("4", took["four"].perSecond().String(), atLeast(took["one"].over(took["four"]), 3, "×"))
	return t, nil
}

func bySerial(o order) string { return strconv.FormatInt(o.Serial, 10) }

// inProcesses runs the one subscriber in that many copies of this program, and
// gives them time to share out the partitions. Each event has a key of its own.
func inProcesses(count int, joining time.Duration) peer {
	p := onNATS("plugbus", func(ctx context.Context, url string, s shape, handlers []handler) (system, error) {
		sys, err := openNATSStore(ctx, url, bySerial, s, nil)
		if err != nil {
			return system{}, err
		}
		for range count {
			stop, err := startReplica(ctx, url, handlers[0])
			if err != nil {
				return system{}, errors.Join(err, sys.close())
			}
			sys = sys.onClose(stop)
		}
		time.Sleep(joining)
		return sys, nil
	})
	p.unordered = true
	return p
}

// startReplica returns when the process has subscribed. It passes what that process has handled to handle.
func startReplica(ctx context.Context, url string, handle handler) (stop func() error, err error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	cmd := exec.CommandContext(ctx, self, "--replica", url)
	cmd.Stderr = os.Stderr
	lifeline, inErr := cmd.StdinPipe()
	output, outErr := cmd.StdoutPipe()
	if err := errors.Join(inErr, outErr); err != nil {
		return nil, err
	}
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	var reading sync.WaitGroup
	stop = func() error {
		err := lifeline.Close()
		reading.Wait()
		return errors.Join(err, cmd.Wait())
	}
	reports := json.NewDecoder(output)
	var ready bool
	if err := reports.Decode(&ready); err != nil {
		return nil, errors.Join(fmt.Errorf("a replica did not start: %w", err), stop())
	}
	reading.Go(func() {
		for o := (order{}); reports.Decode(&o) == nil; {
			handle(o)
		}
	})
	return stop, nil
}

// serveReplica is such a process, until its input ends. It writes true when it
// is ready, and then each order that it has handled.
func serveReplica(ctx context.Context, url string, in io.Reader, out io.Writer) error {
	reports := json.NewEncoder(out)
	sys, err := openNATSStore(ctx, url, bySerial, fanOut(1), []handler{func(o order) {
		time.Sleep(5 * time.Millisecond)
		_ = reports.Encode(o) // the ledger misses what is not reported
	}})
	if err != nil {
		return err
	}
	if _, err = fmt.Fprintln(out, true); err == nil {
		_, err = io.Copy(io.Discard, in)
	}
	return errors.Join(err, sys.close())
}
