package main

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

// customers is how many HTTP clients place orders at once.
const customers = 16

// shop measures the sample shop as a process of its own, from outside.
func shop(ctx context.Context, r *run) (_ *table, err error) {
	dir, err := os.MkdirTemp("", "plugbus-bench-")
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(dir)) }()
	binary := filepath.Join(dir, "shop.exe") // Windows needs the suffix, and the others do not mind
	build := exec.CommandContext(ctx, "go", "build", "-C", filepath.Join("..", ".."), "-o", binary, "./cmd/shop")
	if output, err := build.CombinedOutput(); err != nil {
		return nil, fmt.Errorf("building the shop, which needs bus/bench as the working folder: %w\n%s", err, output)
	}

	t := newTable("shop serve", "Orders a second")
	for _, row := range []struct {
		title string
		start func(context.Context) (*engine, error)
	}{{"Bus in memory, tables in SQLite without fsync", startNothing}, {"SQLite", startSQLite}, {"PostgreSQL", startPostgres}} {
		if !r.wantsRow(row.title) {
			continue
		}
		e, err := row.start(ctx)
		if err != nil {
			return nil, err
		}
		rates, err := r.inTurns(trial{row.title, func() (float64, error) { return shopRate(ctx, binary, e, r.duration(time.Second)) }})
		if err := errors.Join(err, e.close()); err != nil {
			return nil, err
		}
		t.add(row.title, rates[row.title].String())
	}
	return t, nil
}

// startNothing leaves the shop's --db empty.
func startNothing(context.Context) (*engine, error) {
	nothing := func() error { return nil }
	return &engine{close: nothing, create: func(context.Context) (string, func() error, error) { return "", nothing, nil }}, nil
}

// shopRate starts a shop on an empty database, and loads it for that long.
func shopRate(ctx context.Context, binary string, e *engine, span time.Duration) (rate float64, err error) {
	location, drop, err := e.create(ctx)
	if err != nil {
		return 0, err
	}
	defer func() { err = errors.Join(err, drop()) }()
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()

	cmd := exec.CommandContext(ctx, binary, "serve", "--addr=127.0.0.1:0", "--db="+location)
	cmd.Env = append(os.Environ(), "TMPDIR="+filepath.Dir(binary), "TMP="+filepath.Dir(binary)) // a killed shop leaves its temporary file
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
	return placeOrders(ctx, url+"/shops/mugshop", span)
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

// placeOrders returns orders a second, from the first request until analytics has counted the last as shipped.
func placeOrders(ctx context.Context, url string, span time.Duration) (float64, error) {
	const order = `{"email":"a@example.com","items":[{"sku":"mug","quantity":2}]}`
	client := &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: customers}}
	defer client.CloseIdleConnections()
	var accepted atomic.Int64
	var ordering sync.WaitGroup
	failures := make([]error, customers)
	began := time.Now()
	for i := range customers {
		ordering.Go(func() {
			for more := true; more; more = time.Since(began) < span {
				if _, failures[i] = request(ctx, client, http.MethodPost, url+"/orders", order); failures[i] != nil {
					return
				}
				accepted.Add(1)
			}
		})
	}
	ordering.Wait()
	if err := errors.Join(failures...); err != nil {
		return 0, err
	}

	for want := accepted.Load(); ; time.Sleep(polling) {
		body, err := request(ctx, client, http.MethodGet, url+"/stats", "")
		if err != nil {
			return 0, err
		}
		var counted struct{ Placed, Shipped int64 }
		switch err := json.Unmarshal(body, &counted); {
		case err != nil:
			return 0, err
		case counted.Placed > want || counted.Shipped > want:
			return 0, fmt.Errorf("the shop accepted %d orders, and counts %s", want, body)
		case counted.Placed == want && counted.Shipped == want:
			return float64(want) / time.Since(began).Seconds(), nil
		}
	}
}

func request(ctx context.Context, client *http.Client, method, url, body string) ([]byte, error) {
	question, err := http.NewRequestWithContext(ctx, method, url, strings.NewReader(body))
	if err != nil {
		return nil, err
	}
	question.Header.Set("Content-Type", "application/json")
	response, err := client.Do(question)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	answer, err := io.ReadAll(response.Body)
	if err == nil && response.StatusCode >= http.StatusBadRequest {
		err = fmt.Errorf("%s %s: %s %s", method, url, response.Status, answer)
	}
	return answer, err
}
