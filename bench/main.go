// Command bench measures Shardkeeper on real servers, and prints a table.
//
// Each scenario also checks the pool's findings, and wrong findings fail the run. A missed target is only marked
// in the table. It needs Linux, and the servers from make servers.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"

	"github.com/spf13/pflag"

	"github.com/shardkeeper/shardkeeper/test/testbed"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, os.Args[1:], os.Stdout, os.Stderr)
	stop()
	if err != nil && !errors.Is(err, pflag.ErrHelp) {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

// bench is what the scenarios of one run share.
type bench struct {
	settings
	dir          string
	progress     *log.Logger
	small, large *cluster
}

func run(ctx context.Context, args []string, stdout, stderr io.Writer) error {
	settings, err := parseSettings(args, stderr)
	if err != nil {
		return err
	}
	b := &bench{settings: settings, progress: log.New(stderr, "", log.Ltime)}
	if b.dir, err = os.MkdirTemp("", "shardkeeper-bench"); err != nil {
		return err
	}
	defer os.RemoveAll(b.dir)
	if b.cache == "" {
		b.cache = b.dir
	}
	b.small = chooseCluster(b.objects, b.apps, b.seed)
	b.large = chooseCluster(b.largeObjects, b.largeApps, b.seed)
	if err := errors.Join(os.MkdirAll(b.cache, 0o700), b.build()); err != nil {
		return err
	}

	var failures []error
	printHeading(stdout)
	for _, scenario := range b.scenarios {
		if ctx.Err() != nil {
			return errors.Join(append(failures, ctx.Err())...)
		}
		runs, err := b.repeatScenario(ctx, scenario)
		if err != nil {
			b.progress.Printf("%s has failed", scenario.name)
			failures = append(failures, fmt.Errorf("%s: %w", scenario.name, err))
			continue
		}
		printMeasurements(stdout, scenario.name, runs)
	}
	return errors.Join(failures...)
}

func (b *bench) build() error {
	if b.shardkeeper != "" {
		return nil
	}
	// The run has a binary of its own, so that a test which rebuilds the shared one does not change what is measured.
	b.shardkeeper = filepath.Join(b.dir, "shardkeeper")
	return testbed.Build(b.shardkeeper)
}

// scenarioRun is one run of a scenario. The processes that it starts are killed when it ends.
type scenarioRun struct {
	*bench
	sandbox      *testbed.Sandbox
	measurements []measurement
}

func (b *bench) repeatScenario(ctx context.Context, scenario scenario) (runs [][]measurement, err error) {
	runs = make([][]measurement, b.runs)
	for i := 0; i < b.runs && err == nil; i++ {
		runs[i], err = b.runScenario(ctx, scenario)
	}
	return runs, err
}

func (b *bench) runScenario(ctx context.Context, scenario scenario) ([]measurement, error) {
	dir, err := os.MkdirTemp(b.dir, scenario.name)
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(dir)
	r := &scenarioRun{bench: b, sandbox: &testbed.Sandbox{Dir: dir, ServerEnv: testbed.LargeClusterEnv()}}
	defer r.sandbox.Close()
	b.progress.Printf("%s: %s", scenario.name, scenario.about)
	err = scenario.run(ctx, r)
	return r.measurements, err
}
