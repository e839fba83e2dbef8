package main

import (
	"bytes"
	"context"
	"database/sql"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"time"
)

// distance is a proxy on loopback that holds each request back, as a network would.
type distance struct {
	listener net.Listener
	server   string
	delay    atomic.Int64 // nanoseconds
	stop     context.CancelFunc
	running  sync.WaitGroup
}

// startDistance passes connections on to the server's address, at first without delay.
func startDistance(ctx context.Context, server string) (*distance, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	ctx, stop := context.WithCancel(ctx)
	d := &distance{listener: listener, server: server, stop: stop}
	d.running.Go(func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			d.running.Go(func() { d.serve(ctx, client) })
		}
	})
	return d, nil
}

func (d *distance) address() string { return d.listener.Addr().String() }

func (d *distance) setDelay(delay time.Duration) { d.delay.Store(int64(delay)) }

func (d *distance) close() error {
	err := d.listener.Close()
	d.stop()
	d.running.Wait()
	return err
}

// packet is part of a request, on its way to the server.
type packet struct {
	data []byte
	due  time.Time
}

// serve reports no errors: the client sees its connection close.
func (d *distance) serve(ctx context.Context, client net.Conn) {
	defer client.Close()
	server, err := net.Dial("tcp", d.server)
	if err != nil {
		return
	}
	defer server.Close()
	clock, err := newAlarm()
	if err != nil {
		return
	}
	defer clock.close()
	unwatch := context.AfterFunc(ctx, func() { _ = client.Close() })
	defer unwatch()

	d.running.Go(func() {
		_, _ = io.Copy(client, server)
		_ = client.Close()
	})
	// Reading goes on during a wait, so that a request of several packets is delayed only once.
	packets := make(chan packet, 64)
	d.running.Go(func() { d.read(client, packets) })
	for p := range packets {
		err := clock.sleep(time.Until(p.due))
		if err == nil {
			_, err = server.Write(p.data)
		}
		if err != nil {
			_ = client.Close() // ends read, and so this loop
		}
	}
}

func (d *distance) read(client net.Conn, packets chan<- packet) {
	defer close(packets)
	buffer := make([]byte, 64<<10)
	for {
		n, err := client.Read(buffer)
		if err != nil {
			return
		}
		due := time.Now().Add(time.Duration(d.delay.Load()))
		packets <- packet{bytes.Clone(buffer[:n]), due}
	}
}

// roundTrip returns the median time of a statement that does no work.
func roundTrip(ctx context.Context, db *sql.DB) (time.Duration, error) {
	var took sample
	for range 101 {
		began := time.Now()
		if _, err := db.ExecContext(ctx, "SELECT 1"); err != nil {
			return 0, err
		}
		took = append(took, float64(time.Since(began)))
	}
	return time.Duration(took.median()), nil
}
