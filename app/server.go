package app

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"strings"
	"time"

	"go.uber.org/zap"
)

// requestGrace is how long requests under way may delay the drain.
const requestGrace = 10 * time.Second

// resolve reads the HOST:PORT at which to serve what.
func resolve(what, address string) (host string, resolved *net.TCPAddr, err error) {
	address = strings.TrimSpace(address)
	if host, _, err = net.SplitHostPort(address); err == nil {
		resolved, err = net.ResolveTCPAddr("tcp", address)
	}
	if err != nil {
		return "", nil, fmt.Errorf("%s needs a HOST:PORT, such as 127.0.0.1:8080: %w", what, err)
	}
	return host, resolved, nil
}

func listen(what string, address *net.TCPAddr) (net.Listener, error) {
	listener, err := net.ListenTCP("tcp", address)
	if err != nil {
		return nil, fmt.Errorf("%s needs another address: %w", what, err)
	}
	return listener, nil
}

// serveHTTP serves until ctx ends, and then lets the requests under way finish.
func serveHTTP(ctx context.Context, log *zap.Logger, listener net.Listener, handler http.Handler) error {
	errorLog, err := zap.NewStdLogAt(log, zap.ErrorLevel)
	if err != nil {
		return err
	}
	server := &http.Server{
		Handler:           handler,
		ErrorLog:          errorLog,
		ReadHeaderTimeout: 10 * time.Second,
		ReadTimeout:       time.Minute,
		IdleTimeout:       2 * time.Minute,
	}
	ended := make(chan error, 1)
	go func() { ended <- server.Serve(listener) }()
	select {
	case err := <-ended:
		return errors.Join(err, server.Close())
	case <-ctx.Done():
	}
	if err := within(ctx, requestGrace, server.Shutdown); err != nil {
		log.Warn("closing connections whose requests have not finished")
		_ = server.Close() // Shutdown has closed the listener, which alone can fail
	}
	if err := <-ended; !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}
