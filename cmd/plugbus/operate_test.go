package main

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"unicode"

	"github.com/alecthomas/kong"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/plugbus/plugbus/bus"
	"github.com/plugbus/plugbus/bus/console"
	"github.com/plugbus/plugbus/internal/library/consoleapi"
)

// mailApp is a bus whose one subscriber fails until it is mended, with a console under /ops/.
type mailApp struct {
	t       *testing.T
	bus     *bus.Bus
	orders  *bus.Publisher[string]
	address string
	mended  atomic.Bool
	down    atomic.Bool
}

func startMailApp(t *testing.T, options console.Options) *mailApp {
	return startMailAppWith(t, options, bus.ClientOptions{Retry: bus.Retry{Attempts: 1}}, func(err error) error { return err })
}

func startMailAppWith(t *testing.T, options console.Options, mailOptions bus.ClientOptions, wrap func(error) error) *mailApp {
	b, err := bus.New(bus.Options{Logger: slog.New(slog.DiscardHandler)})
	require.NoError(t, err)
	a := &mailApp{t: t, bus: b}
	topic := bus.NewTopic[string]("order").KeyedBy(func(key string) string { return key })
	mail, err := b.NewClient("mail", mailOptions)
	require.NoError(t, err)
	a.orders, err = bus.NewPublisher(mail, topic)
	require.NoError(t, err)
	_, err = bus.Subscribe(t.Context(), mail, topic, func(_ context.Context, e bus.Event[string]) error {
		if a.mended.Load() {
			return nil
		}
		return wrap(errors.New("cannot send " + e.Payload))
	})
	require.NoError(t, err)

	mux, handler := http.NewServeMux(), console.New(b, options)
	mux.HandleFunc("/ops/", func(w http.ResponseWriter, r *http.Request) {
		if a.down.Load() {
			panic(http.ErrAbortHandler)
		}
		handler.ServeHTTP(w, r)
	})
	server := httptest.NewServer(mux)
	a.address = server.URL + "/ops"
	require.NoError(t, b.Start(t.Context()))
	t.Cleanup(func() {
		server.Close()
		require.NoError(t, b.Stop(context.Background()))
	})
	return a
}

func (a *mailApp) publish(keys ...string) []string {
	ids := a.enqueue(keys...)
	require.NoError(a.t, a.bus.Flush(a.t.Context()))
	return ids
}

func (a *mailApp) enqueue(keys ...string) (ids []string) {
	for _, key := range keys {
		id := bus.NewID()
		require.NoError(a.t, a.orders.Publish(a.t.Context(), key, bus.WithID(id), bus.WithHeader("tenant", "acme")))
		ids = append(ids, id.String())
	}
	return ids
}

func (a *mailApp) operate(ctx context.Context, out io.Writer, args ...string) error {
	parser := kong.Must(&commands{}, kong.Writers(out, out), kong.BindFor(ctx))
	command, err := parser.Parse(append(args, "--console", a.address))
	if err != nil {
		return err
	}
	return command.Run()
}

// expect runs a command, checks its exit code, and returns its output and error together.
func (a *mailApp) expect(code int, args ...string) string {
	a.t.Helper()
	var out strings.Builder
	err := a.operate(a.t.Context(), &out, args...)
	exit, _ := errors.AsType[exitError](err)
	require.Equal(a.t, code, exit.code, "%v: %v", args, err)
	if code == 0 {
		require.NoError(a.t, err)
		return out.String()
	}
	return out.String() + err.Error()
}

func TestStatusSaysByItsExitCodeWhetherAModuleNeedsAttention(t *testing.T) {
	a := startMailApp(t, console.Options{})
	assert.Regexp(t, `(?m)^mail +ok +0 +- +0 `, a.expect(0, "status"))
	var status consoleapi.Status
	require.NoError(t, json.Unmarshal([]byte(a.expect(0, "status", "--json")), &status))
	assert.Equal(t, "mail", status.Clients[0].Name)

	a.publish("93")
	assert.Regexp(t, `(?ms)^mail +dead-letters +0 +- +1 .*needs attention: mail`, a.expect(exitAttention, "status"))
}

func TestDeadListPagesThroughEveryLetter(t *testing.T) {
	a := startMailApp(t, console.Options{})
	assert.Equal(t, "No dead letters.\n", a.expect(0, "dead", "list"))
	assert.Empty(t, a.expect(0, "dead", "list", "--json"))

	var want, listed []string
	for i := range 250 {
		want = append(want, strconv.Itoa(i))
	}
	a.publish(want...)
	for line := range strings.Lines(a.expect(0, "dead", "list", "--json")) {
		var letter consoleapi.Letter
		require.NoError(t, json.Unmarshal([]byte(line), &letter))
		listed = append(listed, letter.Key)
	}
	assert.Equal(t, want, listed)
	assert.Equal(t, 251, strings.Count(a.expect(0, "dead", "list", "mail"), "\n"))
	assert.Contains(t, a.expect(exitNotFound, "dead", "list", "Mail"), `did you mean "mail"`)
}

func TestDeadLettersAreShownRedrivenAndDiscarded(t *testing.T) {
	a := startMailApp(t, console.Options{AllowChanges: true})
	ids := a.publish("1", "2", "3", "4")
	assert.Contains(t, a.expect(0, "dead", "show", "mail", " "+strings.ToUpper(ids[1])+"\r"), "Error\n  cannot send 2\n\nPayload\n  \"2\"\n")
	assert.Regexp(t, `Header +tenant: acme\n`, a.expect(0, "dead", "show", "mail", ids[1]))
	assert.Contains(t, a.expect(exitUsage, "dead", "discard", "mail"), "--all")
	a.expect(exitUsage, "dead", "discard", "mail", ids[0], "--all")

	a.mended.Store(true)
	assert.Contains(t, a.expect(0, "dead", "redrive", "mail", ids[0], ids[0]), "Redrove 1 ")
	a.expect(exitNotFound, "dead", "show", "mail", ids[0])
	assert.Regexp(t, `(?s)Discarded 1 .*1 of the 2 IDs`, a.expect(exitNotFound, "dead", "discard", "mail", ids[0], ids[1]))
	assert.JSONEq(t, `{"count":2}`, a.expect(0, "dead", "redrive", "mail", "--all", "--json"))
	a.publish()
	assert.Regexp(t, `mail +ok +0 +- +0 +3 +0 +1 +0 +0\n`, a.expect(0, "status"))
}

func TestControlCharactersNeverReachTheTerminal(t *testing.T) {
	a := startMailApp(t, console.Options{})
	id := a.publish("é\x1b[2J\r\n\t\u009b\u202e\x00\xff")[0]
	list := a.expect(0, "dead", "list")
	assert.Contains(t, list, `é\x1b[2J\r\n\t\u009b\u202e\x00`)
	assert.Equal(t, 2, strings.Count(list, "\n"))
	for _, r := range list + a.expect(0, "dead", "show", "mail", id) + a.follow()() {
		assert.True(t, unicode.IsGraphic(r) || r == '\n' || r == '\t', "%q", r)
	}
}

func TestRefusalsAndWrongAddressesHaveTheirExitCodes(t *testing.T) {
	a := startMailApp(t, console.Options{Token: "sesame"})
	assert.Contains(t, a.expect(exitRefused, "status"), "PLUGBUS_TOKEN")
	t.Setenv("PLUGBUS_TOKEN", "sesame\n")
	a.expect(0, "status")
	assert.Contains(t, a.expect(exitRefused, "dead", "redrive", "mail", "--all"), "read-only")

	a.down.Store(true)
	assert.Contains(t, a.expect(exitUnreachable, "tail"), "cannot reach")
	a.address = strings.TrimSuffix(a.address, "/ops")
	assert.Contains(t, a.expect(exitUnreachable, "status"), "does not answer as a console")
	a.address = "ftp://" + strings.TrimPrefix(a.address, "http://")
	a.expect(exitUsage, "status")
}

func TestAnotherServiceThatSpeaksJSONIsNoConsole(t *testing.T) {
	a := startMailApp(t, console.Options{})
	for _, status := range []int{http.StatusOK, http.StatusNotFound} {
		other := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			w.WriteHeader(status)
			_, _ = w.Write([]byte(`{"error":"not found"}`))
		}))
		t.Cleanup(other.Close)
		a.address = other.URL
		assert.Contains(t, a.expect(exitUnreachable, "status"), "does not answer as a console")
	}
}

func TestAddressIsReadAsPeopleTypeIt(t *testing.T) {
	a := startMailApp(t, console.Options{})
	bare := strings.TrimPrefix(a.address, "http://")
	for _, a.address = range []string{bare, " " + bare + "/ ", "HTTP://" + bare + "/#/events?q=93", strings.TrimPrefix(bare, "127.0.0.1")} {
		a.expect(0, "status")
	}
	address, err := (&consoleFlags{Console: "9000"}).address()
	require.NoError(t, err)
	assert.Equal(t, "http://127.0.0.1:9000", address.String())
}

func FuzzAddressIsHTTPOrRefused(f *testing.F) {
	for _, seed := range []string{"", "8081", ":1", "[::1]:1/a", "https://", "a://b", "%"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if u, err := (&consoleFlags{Console: text}).address(); err == nil {
			assert.Regexp(t, `^https?://.`, u.String())
		}
	})
}

// follow runs tail until the test ends, and returns a function that waits for its next line.
func (a *mailApp) follow(args ...string) func() string {
	reader, writer := io.Pipe()
	ended := make(chan error)
	go func() {
		err := a.operate(a.t.Context(), writer, append([]string{"tail"}, args...)...)
		writer.Close()
		ended <- err
	}()
	lines := bufio.NewScanner(reader)
	a.t.Cleanup(func() {
		for lines.Scan() {
		}
		assert.NoError(a.t, <-ended)
	})
	return func() string {
		require.True(a.t, lines.Scan(), "tail has ended")
		return lines.Text()
	}
}

func TestTailFollowsMatchingEventsThroughAnOutage(t *testing.T) {
	a := startMailApp(t, console.Options{})
	next := a.follow("93")
	assert.Contains(t, next(), "waiting for events")

	a.down.Store(true)
	assert.Contains(t, next(), "lost the console")
	id := a.publish("7", "mugshop/93")[1]
	a.down.Store(false)
	lines := next() + "\n" + next()
	assert.Regexp(t, `published +mail +order +mugshop/93 +`+id, lines)
	assert.Regexp(t, `dead +mail +order +mugshop/93 +`+id+` +attempt 1: cannot send mugshop/93`, lines)

	var entry consoleapi.Entry
	require.NoError(t, json.Unmarshal([]byte(a.follow("--json", "93")()), &entry))
	assert.Equal(t, id, entry.ID)
}
