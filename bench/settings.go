package main

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"time"

	"github.com/spf13/pflag"

	"github.com/shardkeeper/shardkeeper/test/testbed"
)

type settings struct {
	scenarios []scenario

	apps, largeApps       int
	seed                  uint64
	objects, largeObjects string
	policies              []string
	admissionPolicies     []string

	shardkeeper, baseline, gatekeeper, kubeMgmt string
	gatekeeperSetup                             []string

	window       time.Duration
	rate, runs   int
	replayed     int
	cache, chart string
}

func parseSettings(args []string, stderr io.Writer) (s settings, err error) {
	flags := pflag.NewFlagSet("bench", pflag.ContinueOnError)
	flags.SortFlags = false
	flags.Usage = func() {
		fmt.Fprintf(stderr, "Usage: go run ./bench [flags] [scenario...]\n\nScenarios (all, unless some are named):\n%s\nFlags:\n%s",
			describeScenarios(), flags.FlagUsages())
	}
	flags.IntVar(&s.apps, "apps", 1000, "applications in the generated cluster, of about ten objects each")
	flags.IntVar(&s.largeApps, "large-apps", 0, "the same for the large cluster (default ten times --apps)")
	flags.Uint64Var(&s.seed, "seed", 1, "the generator's seed")
	flags.StringVar(&s.objects, "objects", "", "a JSON Lines `file` to load in place of the generated cluster")
	flags.StringVar(&s.largeObjects, "large-objects", "", "a JSON Lines `file` to load in place of the large one")
	flags.StringArrayVar(&s.policies, "policies", nil, "a `path` of policies to use in place of the built-in ones; repeat it for several")
	flags.StringArrayVar(&s.admissionPolicies, "admission-policies", nil,
		"a `path` of admission policies and bindings, for the scenario languages to use in place of its own; repeat it for several")
	flags.StringVar(&s.shardkeeper, "shardkeeper", "", "a `binary` to measure in place of this checkout's")
	flags.StringVar(&s.baseline, "baseline", "", "a `binary` of an earlier release, for the scenario cold to compare with")
	flags.StringVar(&s.gatekeeper, "gatekeeper", "", "a Gatekeeper `binary` to compare with")
	flags.StringArrayVar(&s.gatekeeperSetup, "gatekeeper-setup", nil,
		"a `path` of objects that only Gatekeeper needs: its chart's CRDs, and SyncSets; repeat it for several")
	flags.StringVar(&s.kubeMgmt, "kube-mgmt", "", "a kube-mgmt `binary` to compare with")
	flags.IntVar(&s.runs, "runs", 1, "how often to run each scenario; the table shows each figure's median and range")
	flags.IntVar(&s.replayed, "replayed", 1_000_000, "about how many objects the scenario million replays")
	flags.DurationVar(&s.window, "window", 20*time.Second, "how long a steady state is measured")
	flags.IntVar(&s.rate, "rate", 200, "changes a second, where a scenario keeps changing Pods")
	flags.StringVar(&s.cache, "cache", "", "a `folder` that keeps loaded clusters for later runs")
	flags.StringVar(&s.chart, "chart", "", "an SVG `file` to draw the scenario cold in")
	if err := flags.Parse(args); err != nil {
		return s, err
	}
	if !flags.Changed("large-apps") {
		s.largeApps = 10 * s.apps
	}
	if len(s.policies) == 0 {
		s.policies = []string{
			filepath.Join(testbed.Root(), "examples", "policies"), filepath.Join(testbed.Root(), "bench", "policies.yaml"),
		}
	}
	if s.scenarios, err = chooseScenarios(flags.Args()); err != nil {
		return s, err
	}
	err = errors.Join(s.validate(), s.resolvePaths())
	return s, err
}

func (s *settings) validate() error {
	runs := func(name string) bool {
		return slices.ContainsFunc(s.scenarios, func(chosen scenario) bool { return chosen.name == name })
	}
	switch {
	case runtime.GOOS != "linux":
		return errors.New("it reads /proc, and so needs Linux")
	case s.apps < 1 || s.largeApps < 1:
		return errors.New("--apps and --large-apps must be at least 1")
	case s.rate < 1 || s.runs < 1 || s.replayed < 1:
		return errors.New("--rate, --runs and --replayed must be at least 1")
	case s.window < time.Second:
		return errors.New("--window must be at least 1s")
	case s.gatekeeper != "" && len(s.gatekeeperSetup) == 0:
		return errors.New("--gatekeeper needs --gatekeeper-setup, with the CRDs of its Helm chart")
	case s.chart != "" && !runs("cold"):
		return errors.New("--chart needs the scenario cold")
	case runs("growth") && (s.objects == "") != (s.largeObjects == ""):
		return errors.New("growth compares two clusters of one sort: give both --objects and --large-objects, or neither")
	}
	return nil
}

// resolvePaths makes paths absolute, since processes run in folders of their own.
func (s *settings) resolvePaths() error {
	paths := []*string{&s.objects, &s.largeObjects, &s.shardkeeper, &s.baseline, &s.gatekeeper, &s.kubeMgmt}
	for _, list := range [][]string{s.policies, s.admissionPolicies, s.gatekeeperSetup} {
		for i := range list {
			paths = append(paths, &list[i])
		}
	}
	for _, path := range paths {
		if *path == "" {
			continue
		}
		_, err := os.Stat(*path)
		if err == nil {
			*path, err = filepath.Abs(*path)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
