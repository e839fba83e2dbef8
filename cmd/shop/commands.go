package main

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/alecthomas/kong"
	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"
	"golang.org/x/term"

	"github.com/plugbus/plugbus/app"
	"github.com/plugbus/plugbus/bus/busfx"
	"github.com/plugbus/plugbus/bus/topology"
	"github.com/plugbus/plugbus/internal/shop/modulenames"
)

type commandLine struct {
	Demo  demoCommand  `cmd:"" help:"Place a few orders, and show what each module did."`
	Serve serveCommand `cmd:"" help:"Serve the API until SIGINT or SIGTERM, then drain."`
	Graph graphCommand `cmd:"" help:"Print the module graph."`

	DB      string           `name:"db" placeholder:"PATH|URL" help:"Keep tables and events in this SQLite file or postgres:// database. Without it, nothing outlives the process."`
	NATS    string           `name:"nats" placeholder:"URL" help:"Send the events over JetStream on this NATS server."`
	SMTP    string           `name:"smtp" placeholder:"HOST:PORT" help:"Send the emails through this server. Without it, they are only recorded."`
	Version kong.VersionFlag `help:"Print the version."`
}

func (c *commandLine) config() app.Config {
	encoding := zap.NewDevelopmentEncoderConfig()
	log := zap.New(zapcore.NewCore(zapcore.NewConsoleEncoder(encoding), zapcore.Lock(os.Stderr), zap.InfoLevel))
	db := c.DB
	if strings.HasPrefix(db, "~/") { // shells leave it alone in --db=~/shop.db
		db = kong.ExpandPath(db)
	}
	return app.Config{Modules: app.Modules, DB: db, NATS: c.NATS, SMTP: c.SMTP, Log: log}
}

type demoCommand struct {
	Orders int `default:"3" help:"How many orders to place. Over 20, only the totals are printed."`
}

func (c demoCommand) Run(ctx context.Context, config app.Config) error {
	options := app.DemoOptions{Orders: c.Orders, Out: os.Stdout}
	if term.IsTerminal(int(os.Stderr.Fd())) {
		options.Progress = os.Stderr
	}
	config.Log = config.Log.WithOptions(zap.IncreaseLevel(zap.WarnLevel))
	return app.Demo(ctx, config, options)
}

type serveCommand struct {
	Addr         string   `default:"127.0.0.1:8080" help:"Serve the API here. Port 0 picks a free one."`
	Console      string   `placeholder:"HOST:PORT" help:"Serve the operator's console and /metrics here, such as 127.0.0.1:8081."`
	ConsoleToken string   `env:"PLUGBUS_TOKEN" placeholder:"TOKEN" help:"Ask for this token on the console's address. Needed beyond loopback."`
	Modules      []string `placeholder:"NAME" help:"Run only these modules here. Other processes run the rest, on the same --db or --nats."`
	Without      []string `placeholder:"NAME" help:"Switch these modules off. They keep what is queued for them, and get no new events."`
}

func (c serveCommand) Run(ctx context.Context, config app.Config) error {
	modules, err := c.switchOff(config.Modules)
	if err != nil {
		return err
	}
	config.Modules = modules
	return app.Serve(ctx, config, app.ServeOptions{Addr: c.Addr, Console: c.Console, ConsoleToken: c.ConsoleToken, Modules: c.Modules})
}

// switchOff returns the modules, with those of --without switched off.
func (c serveCommand) switchOff(modules []busfx.Module) ([]busfx.Module, error) {
	here, err := modulenames.Find(modules, c.Modules)
	if err != nil {
		return nil, err
	}
	off, err := modulenames.Find(modules, c.Without)
	if err != nil {
		return nil, err
	}
	modules = slices.Clone(modules)
	for i, module := range modules {
		name := module.Manifest().Name()
		if off[name] && here[name] {
			return nil, fmt.Errorf("module %q is in both --modules and --without; take it out of one", name)
		}
		if off[name] {
			modules[i] = module.Off()
		}
	}
	return modules, nil
}

type graphCommand struct {
	Format string `default:"mermaid" help:"One of mermaid, dot, json and markdown."`
}

func (c graphCommand) Run(config app.Config) error {
	return topology.Write(os.Stdout, c.Format, config.Modules)
}
