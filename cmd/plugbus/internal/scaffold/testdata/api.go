package main

import (
	"log/slog"
	"net"
	"net/http"
	"time"

	"go.uber.org/fx"
)

func apiAt(address string) fx.Option {
	serve := func(lifecycle fx.Lifecycle, routes []func(*http.ServeMux)) {
		mux := http.NewServeMux()
		for _, mount := range routes {
			mount(mux)
		}
		server := &http.Server{Handler: mux, ReadHeaderTimeout: 10 * time.Second}
		lifecycle.Append(fx.StartStopHook(func() error {
			listener, err := net.Listen("tcp", address)
			if err != nil {
				return err
			}
			slog.Info("serving the API", "url", "http://"+listener.Addr().String())
			go server.Serve(listener) // until Shutdown
			return nil
		}, server.Shutdown))
	}
	return fx.Invoke(fx.Annotate(serve, fx.ParamTags("", `group:"routes"`)))
}
