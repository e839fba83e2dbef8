// Command shop is the sample shop: four modules on one bus.
package main

import (
	"context"
	"os"
	"os/signal"
	"syscall"

	"github.com/alecthomas/kong"

	"github.com/plugbus/plugbus/cmd/internal/version"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // a second signal ends the process at once

	var flags commandLine
	parser := kong.Must(&flags,
		kong.Name("shop"),
		kong.Description("A sample shop: four modules on one plugbus event bus."),
		kong.Vars{"version": "shop " + version.String()},
		kong.BindTo(ctx, (*context.Context)(nil)),
	)
	command, err := parser.Parse(os.Args[1:])
	if err != nil {
		parser.Errorf("%v (see shop --help)", err)
		os.Exit(2)
	}
	command.FatalIfErrorf(command.Run(flags.config()))
}
