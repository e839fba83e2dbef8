package main

import (
	"context"
	"errors"
	"os"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"

	"github.com/plugbus/plugbus/bus"
	"github.com/plugbus/plugbus/bus/natsstore"
	"github.com/plugbus/plugbus/internal/testenv/natstest"
)

func natsVersion() string { return "nats-server " + server.VERSION + ", one node, file storage" }

// jetStream compares natsstore with a plain client.
func jetStream(ctx context.Context, r *run) (*table, error) {
	ours := onNATS("plugbus", func(ctx context.Context, url string, s shape, handlers []handler) (system, error) {
		return openNATSStore(ctx, url, byShop, s, handlers)
	})
	batched, single := plainNATS("nats.go, acks in batches", true), plainNATS("nats.go, an ack for each", false)
	took, err := r.race(ctx, durableShape(), durableTurn, ours, batched, single)
	if err != nil {
		return nil, err
	}
	t := newTable("8 publishers, 3 subscribers", "Events a second", "Speed of plugbus over it")
	t.notes = []string{natsVersion()}
	t.add(ours.name, took[ours.name].perSecond().String(), blank)
	for _, p := range []peer{batched, single} {
		t.add(p.name, took[p.name].perSecond().String(), atLeast(took[p.name].over(took[ours.name]), 0.7, "×"))
	}
	return t, nil
}

// startNATS runs an empty server on loopback.
func startNATS() (url string, stop func() error, err error) {
	dir, err := os.MkdirTemp("", "plugbus-bench-")
	if err != nil {
		return "", nil, err
	}
	node, err := natstest.Run(dir)
	if err != nil {
		return "", nil, errors.Join(err, os.RemoveAll(dir))
	}
	return node.URL(), func() error {
		node.Stop()
		return os.RemoveAll(dir)
	}, nil
}

// onNATS gives a system a new server on loopback each time it is opened.
func onNATS(name string, open func(ctx context.Context, url string, s shape, handlers []handler) (system, error)) peer {
	return peer{name: name, open: func(ctx context.Context, s shape, handlers []handler) (system, error) {
		url, stop, err := startNATS()
		if err != nil {
			return system{}, err
		}
		sys, err := open(ctx, url, s, handlers)
		if err != nil {
			return system{}, errors.Join(err, stop())
		}
		return sys.onClose(stop), nil
	}}
}

// openNATSStore starts a bus with its own connection, and its own SQLite file for the outbox and inbox.
func openNATSStore(ctx context.Context, url string, key func(order) string, s shape, handlers []handler) (system, error) {
	e, err := startSQLite(ctx)
	if err != nil {
		return system{}, err
	}
	return e.peer("", func(ctx context.Context, d scratch, s shape, handlers []handler) (system, error) {
		return connected(url, func(conn *nats.Conn) (system, error) {
			store, err := natsstore.Open(ctx, conn, d.DB, natsstore.Options{})
			if err != nil {
				return system{}, err
			}
			return wiring{options: bus.Options{Store: store}, key: key}.open(ctx, s, handlers)
		})
	}).open(ctx, s, handlers)
}

// connected opens a system on a connection that closes with it.
func connected(url string, open func(*nats.Conn) (system, error)) (system, error) {
	conn, err := nats.Connect(url)
	if err != nil {
		return system{}, err
	}
	sys, err := open(conn)
	if err != nil {
		conn.Close()
		return system{}, err
	}
	return sys.onClose(func() error {
		conn.Close()
		return nil
	}), nil
}
