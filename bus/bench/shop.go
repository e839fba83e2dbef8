package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"time"

	"github.com/plugbus/plugbus/internal/testenv"
)

// The systems of the section shop.
const (
	currentShop  = "This commit"
	releasedShop = "Released"
)

// shopTurn is how long the customers go on ordering.
const shopTurn = 4 * time.Second

// shop measures the sample shop beside its released version, each as a process of its own, from outside.
func shop(ctx context.Context, r *run) (_ *table, err error) {
	dir, err := os.MkdirTemp("", "plugbus-bench-")
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(dir)) }()
	builds, err := buildShops(ctx, r, dir)
	if err != nil {
		return nil, err
	}

	t := newTable("Orders a second", currentShop, releasedShop, "Speed over the release")
	for _, row := range []struct {
		title string
		start func(context.Context) (*engine, error)
		goal  float64 // times the release's speed, or 0 for none
	}{{"Bus in memory, tables in SQLite without fsync", startNothing, 0}, {"SQLite", startSQLite, 2}, {"PostgreSQL", startPostgres, 2}} {
		if !r.wantsRow(row.title) {
			continue
		}
		e, err := row.start(ctx)
		if err != nil {
			return nil, err
		}
		var trials []trial
		for _, b := range builds {
			trials = append(trials, trial{b.name, func() (float64, error) { return shopRate(ctx, b.binary, dir, e, r.duration(shopTurn)) }})
		}
		rates, err := r.inTurns(trials...)
		err = errors.Join(err, e.close())
		if err != nil {
			return nil, fmt.Errorf("%s: %w", row.title, err)
		}
		ratio := rates[currentShop].over(rates[releasedShop])
		result := times(ratio)
		if row.goal > 0 {
			result = atLeast(ratio, row.goal, "×")
		}
		t.add(row.title, rates[currentShop].String(), rates[releasedShop].String(), result)
	}
	return t, nil
}

// shopBuild is one version of the shop command.
type shopBuild struct{ name, binary string }

// buildShops builds the versions that the command line leaves in.
func buildShops(ctx context.Context, r *run, dir string) ([]shopBuild, error) {
	var builds []shopBuild
	if r.wantsPeer(currentShop) {
		binary := filepath.Join(dir, "shop.exe") // Windows needs the suffix, and the others do not mind
		build := exec.CommandContext(ctx, "go", "build", "-C", filepath.Join("..", ".."), "-o", binary, "./cmd/shop")
		if output, err := build.CombinedOutput(); err != nil {
			return nil, fmt.Errorf("building the shop, which needs bus/bench as the working folder: %w\n%s", err, output)
		}
		builds = append(builds, shopBuild{currentShop, binary})
	}
	if r.wantsPeer(releasedShop) {
		binary, err := testenv.ReleasedShopBinary()
		if err != nil {
			return nil, fmt.Errorf("building the released shop, which needs a full clone; --peers %q leaves it out: %w", currentShop, err)
		}
		builds = append(builds, shopBuild{releasedShop, binary})
	}
	return builds, nil
}

// startNothing leaves the shop's --db empty.
func startNothing(context.Context) (*engine, error) {
	nothing := func() error { return nil }
	return &engine{close: nothing, create: func(context.Context) (string, func() error, error) { return "", nothing, nil }}, nil
}

// shopRate starts a shop on an empty database, and loads it for that long.
func shopRate(ctx context.Context, binary, tempDir string, e *engine, span time.Duration) (rate float64, err error) {
	location, drop, err := e.create(ctx)
	if err != nil {
		return 0, err
	}
	defer func() { err = errors.Join(err, drop()) }()
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()

	cmd := exec.CommandContext(ctx, binary, "serve", "--addr=127.0.0.1:0", "--db="+location)
	cmd.Env = append(os.Environ(), "TMPDIR="+tempDir, "TMP="+tempDir) // a killed shop leaves its temporary file
	log, err := cmd.StderrPipe()
	if err != nil {
		return 0, err
	}
	if err := cmd.Start(); err != nil {
		return 0, err
	}
	var reading sync.WaitGroup
	defer func() {
		cancel()
		reading.Wait()
		_ = cmd.Wait() // it reports the kill
	}()
	url, err := servedAt(log)
	if err != nil {
		return 0, err
	}
	reading.Go(func() { _, _ = io.Copy(io.Discard, log) })
	return orderRate(ctx, url+"/shops/mugshop", span)
}

// servedAt reads the shop's log until it names the API's address.
func servedAt(log io.Reader) (string, error) {
	var seen strings.Builder
	serving := regexp.MustCompile(`serving the API.*(http://[0-9.:]+)`)
	for lines := bufio.NewScanner(log); lines.Scan(); {
		if match := serving.FindStringSubmatch(lines.Text()); match != nil {
			return match[1], nil
		}
		fmt.Fprintln(&seen, lines.Text())
	}
	return "", fmt.Errorf("the shop did not start:\n%s", &seen)
}
