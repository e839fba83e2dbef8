// Command bench measures plugbus beside its peers, and prints the tables of
// docs/performance.md. Run it from its own folder; --help lists the flags.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"regexp"
	"runtime/pprof"
	"slices"
	"strings"
	"time"

	"github.com/alecthomas/kong"
)

// flags is the command line.
type flags struct {
	Sections   []string       `short:"s" enum:"${sections}" default:"${sections}" help:"Sections to run (default: all of ${sections})."`
	Rows       *regexp.Regexp `short:"r" placeholder:"REGEXP" help:"Run only the rows whose title matches."`
	Peers      *regexp.Regexp `short:"p" placeholder:"REGEXP" help:"Run only the systems whose name matches."`
	Rounds     int            `short:"n" help:"Rounds for each figure (default: 3 to 31, by section)."`
	Scale      float64        `default:"1" help:"Multiply every size and duration by this."`
	CPUProfile string         `name:"cpuprofile" placeholder:"FILE" help:"Write a CPU profile of the whole run."`
	Write      bool           `help:"Rewrite these sections' tables, and the chart, in the page."`
	Page       string         `default:"../../docs/performance.md" help:"The page for --write."`
	Replica    string         `hidden:"" help:"Be one of the processes of the section replicas, on this NATS server."`
	App        string         `hidden:"" help:"Be the app of the section modules, with this plan."`
}

// Validate is called by the parser.
func (f *flags) Validate() error {
	switch {
	case f.Rounds < 0:
		return errors.New("--rounds must not be negative")
	case !(f.Scale > 0 && f.Scale <= 100):
		return errors.New("--scale must be above 0, and at most 100")
	case f.Write && (f.Rows != nil || f.Peers != nil || f.Scale != 1):
		return errors.New("--write needs whole tables at full size; leave out --rows, --peers and --scale")
	}
	return nil
}

// section is one table of the page.
type section struct {
	name    string
	rounds  int
	measure func(context.Context, *run) (*table, error)
}

func sections() []section {
	return []section{
		{"throughput", 7, throughput},
		{"allocations", 3, allocations},
		{"idle", 3, idle},
		{"stuck", 5, stuck},
		{"backlog", 3, backlog},
		{"flatness", 5, flatness},
		{"workers", 3, workers},
		{"follow-on", 7, followOn},
		{"observers", 5, observers},
		{"postgres", 3, postgres},
		{"sqlite", 3, sqlite},
		{"writing", 11, writing},
		{"jetstream", 3, jetStream},
		{"replicas", 3, replicas},
		{"timers", 5, pendingTimers},
		{"lookups", 31, lookups},
		{"modules", 3, manyModules},
		{"shop", 3, shop},
	}
}

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	err := command(ctx, os.Args[1:], os.Stdout)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func command(ctx context.Context, args []string, out io.Writer) error {
	var names []string
	for _, s := range sections() {
		names = append(names, s.name)
	}
	var f flags
	parser := kong.Must(&f, kong.Name("bench"), kong.Vars{"sections": strings.Join(names, ",")},
		kong.Description("Measures plugbus beside its peers."))
	if _, err := parser.Parse(args); err != nil {
		return err
	}
	if f.Replica != "" {
		return serveReplica(ctx, f.Replica, os.Stdin, out)
	}
	if f.App != "" {
		return serveApp(ctx, f.App, out)
	}
	if f.Write {
		// A page that cannot take the tables should not cost a whole run.
		if err := checkPage(f.Page, f.Sections); err != nil {
			return err
		}
	}
	if f.CPUProfile != "" {
		file, err := os.Create(f.CPUProfile)
		if err != nil {
			return err
		}
		defer file.Close()
		if err := pprof.StartCPUProfile(file); err != nil {
			return err
		}
		defer pprof.StopCPUProfile()
	}

	var failures []error
	for _, s := range sections() {
		if slices.Contains(f.Sections, s.name) && ctx.Err() == nil {
			if err := report(ctx, &f, s, out); err != nil {
				failures = append(failures, fmt.Errorf("%s: %w", s.name, err))
			}
		}
	}
	return errors.Join(failures...)
}

// report runs one section, prints its table and, if asked, puts it in the page.
func report(ctx context.Context, f *flags, s section, out io.Writer) error {
	began := time.Now()
	r := &run{rounds: s.rounds, scale: f.Scale, rows: f.Rows, peers: f.Peers}
	if f.Rounds > 0 {
		r.rounds = f.Rounds
	}
	t, err := s.measure(ctx, r)
	if err != nil {
		return err
	}
	text, err := t.markdown()
	if err != nil {
		return err
	}
	machine, err := describeMachine(ctx)
	if err != nil {
		return err
	}
	text += fmt.Sprintf("\n<sub>Rounds: %d. %s.</sub>\n", r.rounds, strings.Join(append(t.notes, machine), ". "))
	fmt.Fprintf(out, "## %s (took %v)\n\n%s\n", s.name, time.Since(began).Round(time.Second), text)
	if !f.Write {
		return nil
	}
	return rewritePage(f.Page, s.name, text, t.chart)
}
