package sqldb

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/plugbus/plugbus/bus/internal/driver"
	"github.com/plugbus/plugbus/bus/internal/notify"
)

// A connection goes silent when a firewall forgets it, or its server vanishes. No timeout can tell
// that from a slow statement. So the watchdog asks the server, on another connection,
// about each statement that has had no answer for a while, and ends those that it is not running.

var errSilent = errors.New("the connection to the database has gone silent, so the store closed it")

// maxStatementStart is how much of a statement is looked for at the server, which keeps 100 bytes of it at least.
const maxStatementStart = 64

// minUploadRate is the slowest link, in bytes a second, on which no statement is taken for silent. The server shows one only when it has all of it.
const minUploadRate = 128 << 10

type watchdog struct {
	suspect atomic.Bool // a wait for a connection has timed out, perhaps as the pool was testing a silent one

	mu    sync.Mutex
	calls map[*call]struct{}

	// These are for the goroutine of WatchConnections.
	guessAfter time.Duration // see endByGuess
	guessedAt  time.Time
}

// call is a statement that is under way.
type call struct {
	db     *DB
	ctx    context.Context
	cancel context.CancelCauseFunc
	text   string
	upload time.Duration // how long its arguments may take to reach the server
	inApps bool          // it is in the app's transaction, where it may wait for another goroutine's statement
	heard  atomic.Bool   // it has begun, or got a row, since the watchdog last looked
	since  time.Time     // when the watchdog last saw a sign of life
}

type repeatableKey struct{}

// Background returns a context for work that no caller waits for, and that is tried again if it fails.
func Background() context.Context {
	return context.WithValue(context.Background(), repeatableKey{}, true)
}

func (db *DB) canGoSilent() bool { return db.Has("IsRunning") }

// watch returns the context for a statement. The call is nil if there is nothing to watch, and its methods allow that.
func (db *DB) watch(ctx context.Context, text string, inApps bool, args ...any) (context.Context, *call) {
	if !db.canGoSilent() {
		return ctx, nil
	}
	c := &call{db: db, text: text, upload: uploadTime(args), inApps: inApps}
	c.ctx, c.cancel = context.WithCancelCause(ctx)
	c.hear()
	w := &db.watchdog
	w.mu.Lock()
	defer w.mu.Unlock()
	w.calls[c] = struct{}{}
	return c.ctx, c
}

func uploadTime(args []any) time.Duration {
	size := 0
	for _, arg := range args {
		switch arg := arg.(type) {
		case []byte:
			size += len(arg)
		case string:
			size += len(arg)
		}
	}
	return time.Duration(size) * time.Second / minUploadRate
}

func (c *call) hear() {
	if c != nil {
		c.heard.Store(true)
	}
}

// end returns the statement's error, with the reason if the watchdog has ended it.
func (c *call) end(err error) error {
	if c == nil {
		return err
	}
	w := &c.db.watchdog
	w.mu.Lock()
	delete(w.calls, c)
	w.mu.Unlock()
	c.cancel(nil)
	if err != nil && errors.Is(context.Cause(c.ctx), errSilent) {
		// The caller's context has not ended, so the error must not say so.
		return fmt.Errorf("%w (%s)", errSilent, err.Error())
	}
	return err
}

// WatchConnections closes connections that have gone silent, until the context ends. It runs no query while all answer.
func (db *DB) WatchConnections(ctx context.Context) {
	for db.canGoSilent() && notify.Sleep(ctx, watchEvery) {
		late, suspect := db.watchdog.lateCalls(), db.watchdog.suspect.Swap(false)
		if len(late) > 0 || suspect {
			db.pingIdle(ctx)
		}
		if len(late) > 0 {
			db.endSilent(ctx, late)
		}
	}
}

func (w *watchdog) lateCalls() (late []*call) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for c := range w.calls {
		heard := c.heard.Swap(false)
		if heard {
			c.since = time.Now()
		} else if c.ctx.Err() == nil && time.Since(c.since) >= answerTimeout+c.upload {
			late = append(late, c)
		}
	}
	return late
}

// pingIdle tests all idle connections at once, as each silent one would cost its next user a timeout. The pool drops those that fail.
func (db *DB) pingIdle(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, answerTimeout)
	defer cancel()
	var pings sync.WaitGroup
	for range db.idleConnections() {
		pings.Go(func() {
			conn, err := db.Pool.Conn(ctx)
			if err != nil {
				return
			}
			defer conn.Close()
			if conn.PingContext(ctx) == nil {
				notify.Sleep(ctx, pingHold)
			}
		})
	}
	pings.Wait()
}

// endSilent ends the calls that the server is not running.
func (db *DB) endSilent(ctx context.Context, late []*call) {
	unknown, connected := db.unknownToServer(ctx, late)
	if !connected {
		db.watchdog.endByGuess(late)
	}
	// A statement may have ended just before the question, so give its answer time to come.
	if len(unknown) == 0 || !notify.Sleep(ctx, watchEvery) {
		return
	}
	for _, c := range unknown {
		if !c.heard.Load() {
			c.cancel(errSilent)
		}
	}
}

func (db *DB) unknownToServer(ctx context.Context, late []*call) (unknown []*call, connected bool) {
	ctx, cancel := context.WithTimeout(ctx, answerTimeout)
	defer cancel()
	conn, err := db.Pool.Conn(ctx)
	if err != nil {
		return nil, false
	}
	defer conn.Close()
	s := db.On(ctx, driver.SQL{On: conn})
	for _, c := range late {
		start, _, _ := strings.Cut(c.text[:min(len(c.text), maxStatementStart)], "$") // some drivers put the arguments in the text
		running, err := s.Bool("IsRunning", strings.ToValidUTF8(start, ""), c.inApps)
		switch {
		case err != nil:
			return unknown, true
		case running:
			c.hear()
		default:
			unknown = append(unknown, c)
		}
	}
	return unknown, true
}

// endByGuess is for a pool that has no connection left to ask on. It frees one by ending a statement of the
// background work, which is then repeated. If that was merely slow, the next try gets twice the time.
func (w *watchdog) endByGuess(late []*call) {
	if time.Since(w.guessedAt) > guessMemory {
		w.guessAfter = firstGuessAfter
	}
	for _, c := range late {
		repeatable := c.ctx.Value(repeatableKey{}) != nil
		if repeatable && c.ctx.Err() == nil && !c.heard.Load() && time.Since(c.since) >= w.guessAfter {
			c.cancel(errSilent)
			w.guessAfter, w.guessedAt = 2*w.guessAfter, time.Now()
			return
		}
	}
}
