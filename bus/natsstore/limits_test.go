package natsstore_test

import (
	"context"
	"net"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/require"

	"github.com/plugbus/plugbus/bus"
	"github.com/plugbus/plugbus/bus/natsstore"
	"github.com/plugbus/plugbus/internal/testenv"
	"github.com/plugbus/plugbus/internal/testenv/natstest"
)

// hosted starts a server whose clients are in an account with the given JetStream limits.
func hosted(t *testing.T, limits string) string {
	return configured(t, `accounts { A { jetstream { `+limits+` }, users [{user: u, password: p}] } }, no_auth_user: u`)
}

func configured(t *testing.T, config string) string {
	return natstest.New(t, natstest.Config(t, config)).URL()
}

// requireWorks uses all four streams, with more events than one pull takes.
func requireWorks(t *testing.T, url string, options natsstore.Options) *process {
	p := newProcess(t, url, options)
	var r recorder
	p.handle(attempts(1), func(ctx context.Context, e event) error {
		if e.Payload.Text == "dead" {
			return errBroken
		}
		return r.record(ctx, e)
	}, "a")
	p.publish("a", numbers(120)...)
	require.NoError(t, p.publisher("a").Publish(p.ctx, note{"k", "dead"}, bus.IdempotencyKey("i")))
	p.start()
	p.flush()
	require.Equal(t, numbers(120), r.texts())
	require.Equal(t, 1, p.stats().Dead)
	return p
}

func openError(t *testing.T, url string, options natsstore.Options) error {
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	_, err := natsstore.Open(ctx, natstest.Connect(t, url, quiet), testenv.SQLite(t), options)
	return err
}

var quiet = nats.ErrorHandler(func(*nats.Conn, *nats.Subscription, error) {})

func TestTheStoreFitsTheLimitsOfAnAccount(t *testing.T) {
	t.Parallel()
	for _, limits := range []string{
		"max_consumers: 1000",
		"max_consumers: 16, max_streams: 4",
		"max_bytes_required: true",
		"max_bytes_required: true, max_file: 10MB",
		"max_bytes_required: true, disk_max_stream_bytes: 2MB",
		"max_mem: 0, max_ack_pending: 1",
	} {
		t.Run(limits, func(t *testing.T) {
			url := hosted(t, limits)
			requireWorks(t, url, natsstore.Options{})
			require.NoError(t, openError(t, url, natsstore.Options{}), "the streams open again")
		})
	}
	t.Run("with MaxBytes", func(t *testing.T) {
		p := requireWorks(t, hosted(t, "max_bytes_required: true, max_file: 100MB"), natsstore.Options{MaxBytes: 60 << 20})
		require.EqualValues(t, 60<<20, p.stream().CachedInfo().Config.MaxBytes)
	})
}

func TestTheStoreFitsTheLimitsOfAServer(t *testing.T) {
	t.Parallel()
	for _, config := range []string{
		"jetstream { limits { max_request_batch: 100 } }",
		"jetstream { limits { max_request_batch: 1, max_ack_pending: 1 } }",
		"jetstream { max_memory_store: 0 }",
		`server_name: leaf, leafnodes { remotes [{url: "` + hub(t) + `"}] }`,
	} {
		t.Run(config, func(t *testing.T) { requireWorks(t, configured(t, config), natsstore.Options{}) })
	}
}

// hub returns the address of a listener that never answers, which leaves a leaf node alone.
func hub(t *testing.T) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	return "nats-leaf://" + listener.Addr().String()
}

func TestOpenNamesTheLimitThatIsTooLow(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		url, want string
		options   natsstore.Options
	}{
		{url: hosted(t, "max_streams: 3"), want: "max_streams"},
		{url: hosted(t, "max_bytes_required: true, max_file: 1MB"), want: "max_file"},
		{url: hosted(t, "max_file: 10MB"), want: "max_file", options: natsstore.Options{MaxBytes: 20 << 20}},
		{url: hosted(t, "disk_max_stream_bytes: 10MB"), want: "disk_max_stream_bytes", options: natsstore.Options{MaxBytes: 20 << 20}},
		{url: configured(t, "accounts { A { jetstream: on, limits { max_payload: 64KB }, users [{user: u, password: p}] } }, no_auth_user: u"), want: "max_payload"},
		{url: natstest.New(t).URL(), want: "Options.Replicas", options: natsstore.Options{Replicas: 3}},
	} {
		t.Run(c.want, func(t *testing.T) {
			err := openError(t, c.url, c.options)
			require.ErrorContains(t, err, c.want)
			require.NotContains(t, err.Error(), "enable")
		})
	}
	for _, url := range []string{
		natstest.New(t, func(o *server.Options) { o.JetStream = false }).URL(),
		configured(t, "accounts { A { users [{user: u, password: p}] } }, no_auth_user: u"),
	} {
		require.ErrorContains(t, openError(t, url, natsstore.Options{}), "enable JetStream")
	}
}

func TestAClusterOfTwoNeedsTheOptionReplicas(t *testing.T) {
	t.Parallel()
	url := natstest.NewCluster(t, 2).URL()
	require.ErrorContains(t, openError(t, url, natsstore.Options{}), "Options.Replicas")
	requireWorks(t, url, natsstore.Options{Replicas: 2, Partitions: 2})
}

func TestTheStoreFitsAnAccountWithOneTier(t *testing.T) {
	t.Parallel()
	cluster := natstest.NewCluster(t, 3)
	for _, s := range cluster {
		s.SetTiers(t, map[string]server.JetStreamAccountLimits{"R3": {MaxStore: 50 << 20, MaxConsumers: 10, MaxBytesRequired: true}})
	}
	require.ErrorContains(t, openError(t, cluster.URL(), natsstore.Options{Replicas: 1}), "Options.Replicas")

	js, err := jetstream.New(natstest.Connect(t, cluster.URL()))
	require.NoError(t, err)
	_, err = js.CreateStream(t.Context(), jetstream.StreamConfig{Name: "other", Replicas: 3, MaxBytes: 10 << 20})
	require.NoError(t, err)
	_, err = js.Publish(t.Context(), "other", nil)
	require.NoError(t, err)
	require.Eventually(t, func() bool {
		account, err := js.AccountInfo(t.Context())
		return err == nil && account.Tiers["R3"].Limits.MaxStore > 0
	}, patience, 10*time.Millisecond, "the server lists a tier once it is in use")
	p := requireWorks(t, cluster.URL(), natsstore.Options{Partitions: 2})
	require.EqualValues(t, 20<<20, p.stream().CachedInfo().Config.MaxBytes, "half of what is free")
}

func TestTooFewConsumersAreNamed(t *testing.T) {
	t.Parallel()
	url, options := hosted(t, "max_consumers: 6"), natsstore.Options{Partitions: 4}
	whole := newProcess(t, url, options)
	whole.handleAs("c", bus.ClientOptions{}, new(recorder).record, "a")
	whole.handleAs("d", bus.ClientOptions{}, new(recorder).record, "a")
	require.ErrorContains(t, whole.Start(whole.ctx), "need 8 consumers, but max_consumers is 6")
	whole.stop()

	// Neither of these needs too many by itself.
	one, other := newProcess(t, url, options), newProcess(t, url, options)
	one.listen("a")
	other.handleAs("d", bus.ClientOptions{}, new(recorder).record, "a")
	other.start()
	one.until("the limit is named", func() bool { return one.log.Count("max_consumers")+other.log.Count("max_consumers") > 0 })
}

func TestAShortDuplicateWindowIsReported(t *testing.T) {
	t.Parallel()
	p := requireWorks(t, configured(t, `jetstream { limits { duplicate_window: "5s" } }`), natsstore.Options{})
	require.Equal(t, 1, p.log.Count("duplicate_window=5s"))
}

func TestWhatTheUserMayNotDoIsNamed(t *testing.T) {
	t.Parallel()
	denied := func(subject string) string {
		return `authorization { users [{user: u, password: p, permissions { publish { deny: "` + subject + `" } }}] }, no_auth_user: u`
	}
	t.Run("AtOpen", func(t *testing.T) {
		t.Parallel()
		conn, db := natstest.Connect(t, configured(t, denied("$JS.API.>")), quiet), testenv.SQLite(t)
		ctx, cancel := context.WithTimeout(t.Context(), 3*time.Second) // the server sends no reply
		defer cancel()
		_, err := natsstore.Open(ctx, conn, db, natsstore.Options{})
		require.ErrorContains(t, err, "$JS.API.STREAM.INFO")
	})
	for name, c := range map[string]struct{ config, want string }{
		"Publishing":     {denied("plugbus.event.>"), "plugbus.event.a.0"},
		"MakingConsumer": {denied("$JS.API.CONSUMER.>"), "$JS.API.CONSUMER.CREATE"},
		"Pulling":        {denied("$JS.API.CONSUMER.MSG.>"), "$JS.API.CONSUMER.MSG.NEXT"},
		"Subscribing":    {"max_subscriptions: 2", "max_subscriptions"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			p := newProcess(t, configured(t, c.config), natsstore.Options{Partitions: 1})
			p.conn.SetErrorHandler(nil)
			p.listen("a")
			p.publish("a", "x")
			p.until("it is named", func() bool { return p.log.Count(c.want) > 0 })
		})
	}
}
