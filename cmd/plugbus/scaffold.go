package main

import (
	"io"
	"strings"

	"github.com/plugbus/plugbus/cmd/plugbus/internal/scaffold"
)

type scaffoldCommands struct {
	Init initCommand `cmd:"" help:"Start a small app in an empty Go module."`
	New  newCommand  `cmd:"" help:"Write a module with a test under modules/, and add it to app/modules.go."`
	Copy copyCommand `cmd:"" help:"Copy a module of the sample shop, with all that it needs, and add it to app/modules.go."`
}

type initCommand struct{}

func (initCommand) Run(out io.Writer) error { return scaffold.Init(out, ".") }

type newCommand struct {
	Name       string   `arg:"" help:"The module's name, such as referrals or gift-cards."`
	Subscribes []string `placeholder:"TOPIC" help:"Topics that it handles."`
	Publishes  []string `placeholder:"TOPIC" help:"Topics that it publishes. Those that the app lacks are declared in its events package."`
	Handler    string   `enum:"event,tx,batch" default:"event" help:"What its handlers take: one event, one event and a transaction (tx), or a batch."`
}

func (c newCommand) Run(out io.Writer) error {
	return scaffold.New(out, ".", scaffold.Module(c))
}

type copyCommand struct {
	Module string `arg:"" help:"The shop's module, such as shipping."`
}

func (c copyCommand) Run(out io.Writer) error { return scaffold.Copy(out, ".", c.Module) }

// rejoinTopics undoes the shell's split of `new x --subscribes a, b`.
func rejoinTopics(args []string) []string {
	if len(args) == 0 || args[0] != "new" {
		return args
	}
	joined := []string{args[0]}
	for _, arg := range args[1:] {
		last := &joined[len(joined)-1]
		if strings.HasPrefix(arg, ",") || strings.HasSuffix(*last, ",") && !strings.HasPrefix(arg, "-") {
			*last += arg
		} else {
			joined = append(joined, arg)
		}
	}
	return joined
}
