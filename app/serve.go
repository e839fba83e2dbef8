package app

import (
	"context"
	"net/http"

	"go.uber.org/fx"
	"go.uber.org/zap"
	"golang.org/x/sync/errgroup"

	"github.com/plugbus/plugbus/bus"
	"github.com/plugbus/plugbus/bus/busotel"
	"github.com/plugbus/plugbus/internal/shop/web"
)

// ServeOptions says what [Serve] serves, and where. Port 0 picks a free port,
// and the log tells which.
type ServeOptions struct {
	// Addr is the API's HOST:PORT.
	Addr string
	// Console, unless empty, is the HOST:PORT of the console and /metrics.
	Console string
	// ConsoleToken guards that address. Only loopback may go without.
	ConsoleToken string
	// Modules, unless empty, names the only ones that this process runs.
	Modules []string
}

// Serve runs the shop and its API until ctx ends, and then drains the bus.
func Serve(ctx context.Context, config Config, options ServeOptions) (err error) {
	if config.Modules, err = config.placed(options.Modules); err != nil {
		return err
	}
	// Listening comes first, so that a port in use stops the shop before it takes on work.
	_, address, err := resolve("the API", options.Addr)
	if err != nil {
		return err
	}
	listener, err := listen("the API", address)
	if err != nil {
		return err
	}
	defer listener.Close()
	var site *consoleSite
	if options.Console != "" {
		if site, err = listenForConsole(options.Console, options.ConsoleToken); err != nil {
			return err
		}
		defer site.listener.Close()
	}

	log := config.log()
	telemetry, err := startTelemetry(ctx, log, site != nil)
	if err != nil {
		return err
	}
	defer telemetry.stop(ctx, log)

	var api, console http.Handler
	mount := fx.Invoke(fx.Annotate(func(b *bus.Bus, routes []func(*http.ServeMux)) error {
		api = telemetry.traced(newAPI(b, routes))
		if site == nil {
			return nil
		}
		console = site.handler(b, telemetry.metrics)
		// Only a request for /metrics collects, so nothing does once the server has ended.
		_, err := busotel.Observe(b, telemetry.options)
		return err
	}, fx.ParamTags("", `group:"routes"`)))

	return config.run(ctx, telemetry.middleware, mount, func() error {
		defer log.Info("stopping the bus")
		servers, ctx := errgroup.WithContext(ctx)
		if site != nil {
			log.Info("serving the console", zap.String("url", "http://"+site.listener.Addr().String()))
			servers.Go(func() error { return serveHTTP(ctx, log, site.listener, console) })
		}
		log.Info("serving the API", zap.String("url", "http://"+listener.Addr().String()))
		servers.Go(func() error { return serveHTTP(ctx, log, listener, api) })
		return servers.Wait()
	})
}

func newAPI(b *bus.Bus, routes []func(*http.ServeMux)) http.Handler {
	mux := http.NewServeMux()
	mux.Handle("GET /healthz", web.JSON(http.StatusOK, func(*http.Request) (map[string]string, error) {
		return map[string]string{"status": "ok"}, nil
	}))
	// web.JSON logs the error, which may name the database's host and user, and answers 503 without it.
	mux.Handle("GET /readyz", web.JSON(http.StatusOK, func(r *http.Request) (map[string]string, error) {
		return map[string]string{"status": "ok"}, b.Ready(r.Context())
	}))
	for _, mount := range routes {
		mount(mux)
	}
	return mux
}
