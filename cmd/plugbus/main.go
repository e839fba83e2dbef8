// Plugbus starts apps and modules, and operates a running bus through its console.
package main

import (
	"context"
	"errors"
	"io"
	"os"
	"os/signal"
	"syscall"

	"github.com/alecthomas/kong"

	"github.com/plugbus/plugbus/cmd/internal/version"
)

type commands struct {
	Version kong.VersionFlag `help:"Print the version."`
	scaffoldCommands
	operatorCommands
}

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	parser := kong.Must(&commands{},
		kong.Name("plugbus"),
		kong.Description("Starts plugbus apps and modules, and operates a running bus."),
		kong.Vars{"version": "plugbus " + version.String()},
		kong.BindFor(ctx),
		kong.BindFor[io.Writer](os.Stdout),
	)
	command, err := parse(parser, os.Args[1:])
	parser.FatalIfErrorf(err)
	parser.FatalIfErrorf(command.Run())
}

// parse follows a mistake with the form of the command that was meant.
func parse(parser *kong.Kong, args []string) (*kong.Context, error) {
	if len(args) == 0 {
		args = []string{"--help"}
	} else if args[0] == "help" {
		args = append(args[1:], "--help")
	}
	command, err := parser.Parse(rejoinTopics(args))
	if err == nil {
		return command, nil
	}
	if mistake, ok := errors.AsType[*kong.ParseError](err); ok && mistake.Context.Selected() != nil {
		return nil, exitWith(exitUsage, "%w\nusage: plugbus %s", err, mistake.Context.Selected().Summary())
	}
	return nil, exitWith(exitUsage, "%w\nusage: plugbus <command> [flags], with the flags last; see plugbus --help", err)
}
