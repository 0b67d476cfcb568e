// Package dynamic finds the resources that an OPA's policies read, by downloading the
// bundles in its configuration and following references from an entrypoint.
//
// A result stands until there is a better one: a failed download or a missing
// entrypoint never shrinks it. Turning names into resources is left to callers.
package dynamic

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/open-policy-agent/opa/v1/ast"

	"github.com/shardkeeper/shardkeeper/internal/manifest"
	"github.com/shardkeeper/shardkeeper/internal/model/finding"
	"github.com/shardkeeper/shardkeeper/internal/util/loop"
	"github.com/shardkeeper/shardkeeper/internal/util/subprocess"
)

const (
	subject = "--opa-config"
	// defaultMaxDelay is OPA's default for polling.max_delay_seconds.
	defaultMaxDelay = 120 * time.Second
)

// ErrNoBundles is the error for a configuration that gives nothing to analyse.
var ErrNoBundles = errors.New("it names no bundles and no discovery, so there is nothing to analyse")

// Result is what an analysis has found.
type Result struct {
	// Resolved is false until the entrypoint has been analysed.
	Resolved bool
	// Plurals is sorted.
	Plurals  []string
	Problems []finding.Problem
}

// Analyzer follows an OPA's bundles. It is safe for concurrent use.
type Analyzer struct {
	config           []byte
	entrypoint, data []string
	log              *slog.Logger
	// gracePeriod is how long an OPA may go on with a bundle after the Analyzer has seen the next.
	gracePeriod time.Duration

	mu     sync.Mutex
	result Result
	// unusedSince holds the plurals that earlier bundles read.
	unusedSince map[string]time.Time
	// failure is why the bundles do not load.
	failure string
}

// New reads an OPA's configuration. entrypoint is like main/main, and dataPath is where
// resources are replicated to. The bundles that this pool serves are passed over, since
// they wait for the result.
func New(path string, text []byte, entrypoint string, dataPath, served []string, log *slog.Logger) (*Analyzer, error) {
	// opa run expands these too.
	text = regexp.MustCompile(`\$\{\w+\}`).ReplaceAllFunc(text, func(name []byte) []byte { return []byte(os.Getenv(string(name[2 : len(name)-1]))) })
	value, failure := manifest.ParseValue(path, text)
	if failure != nil {
		return nil, failure
	}
	settings, _ := value.(map[string]any)
	sources, _ := settings["bundles"].(map[string]any)
	maps.DeleteFunc(sources, func(name string, source any) bool {
		fields, _ := source.(map[string]any)
		resource, _ := fields["resource"].(string)
		own, isBundle := strings.CutPrefix(strings.Trim(cmp.Or(resource, "bundles/"+name), "/"), "bundles/")
		return isBundle && slices.Contains(served, own)
	})
	if len(sources) == 0 && settings["bundle"] == nil && settings["discovery"] == nil {
		return nil, fmt.Errorf("%s: %w", path, ErrNoBundles)
	}
	// The copy must not pose as an OPA, or write to its disk.
	maps.DeleteFunc(settings, func(key string, _ any) bool {
		return !slices.Contains([]string{"services", "bundles", "bundle", "discovery", "keys", "labels"}, key)
	})
	for _, source := range append(slices.Collect(maps.Values(sources)), settings["discovery"]) {
		if fields, ok := source.(map[string]any); ok {
			delete(fields, "persist")
		}
	}
	config, err := json.Marshal(settings)
	steps := strings.FieldsFunc(strings.TrimPrefix(entrypoint, "data."), func(r rune) bool { return r == '/' || r == '.' })
	if len(steps) == 0 {
		err = errors.New("--analysis-entrypoint must name a rule, such as main/main")
	}
	return &Analyzer{
		config: config, entrypoint: steps, data: dataPath, log: log,
		gracePeriod: 2 * longestDelay(config), unusedSince: map[string]time.Time{},
	}, err
}

// longestDelay is the most time between an OPA's polls for any of its bundles.
func longestDelay(config []byte) (longest time.Duration) {
	var decoded struct {
		Bundles map[string]struct {
			Polling struct {
				MaxDelay int `json:"max_delay_seconds"`
			} `json:"polling"`
		} `json:"bundles"`
	}
	// OPA's own parser reports what is wrong with it.
	_ = json.Unmarshal(config, &decoded)
	for _, source := range decoded.Bundles {
		longest = max(longest, cmp.Or(time.Duration(source.Polling.MaxDelay)*time.Second, defaultMaxDelay))
	}
	return cmp.Or(longest, defaultMaxDelay)
}

// Result returns the latest.
func (a *Analyzer) Result() Result {
	a.mu.Lock()
	defer a.mu.Unlock()
	result := a.result
	maps.DeleteFunc(a.unusedSince, func(plural string, since time.Time) bool {
		return time.Since(since) > a.gracePeriod || slices.Contains(result.Plurals, plural)
	})
	result.Plurals = slices.AppendSeq(slices.Clone(result.Plurals), maps.Keys(a.unusedSince))
	slices.Sort(result.Plurals)
	switch {
	case a.failure != "":
		result.Problems = append(slices.Clip(result.Problems), finding.Gap(finding.BundleAnalysis, finding.Argument(subject), "%s", a.failure))
	case !result.Resolved && len(result.Problems) == 0:
		result.Problems = []finding.Problem{finding.Gap(finding.InProgress, finding.Argument(subject), "its bundles have not been analysed yet")}
	}
	return result
}

// Run analyses until ctx ends. A bundle need not say which Rego it is in, so each
// version gets its turn after one that does not parse.
func (a *Analyzer) Run(ctx context.Context) {
	versions := []ast.RegoVersion{ast.RegoV0, ast.RegoV1}
	for turn := 0; loop.Sleep(ctx, min(time.Duration(max(turn-1, 0))*time.Second, time.Minute)); turn++ {
		if err := a.runChild(ctx, versions[turn%len(versions)]); err != nil && ctx.Err() == nil {
			a.setFailure(fmt.Sprint("the process that analyses its bundles has failed: ", err))
		}
	}
}

// runChild runs a child process until that ends. OPA's compiler cannot be interrupted in any other way.
func (a *Analyzer) runChild(ctx context.Context, version ast.RegoVersion) error {
	cmd := exec.CommandContext(ctx, subprocess.Executable(), childFlag)
	stdin, inErr := cmd.StdinPipe()
	stdout, outErr := cmd.StdoutPipe()
	if err := cmp.Or(inErr, outErr); err != nil {
		return err
	}
	if err := cmd.Start(); err != nil {
		return err
	}
	// If this fails the child has ended, and Wait says how.
	_ = json.NewEncoder(stdin).Encode(childConfig{Config: a.config, Version: version, Entrypoint: a.entrypoint, Data: a.data})
	for decoder, loaded := json.NewDecoder(stdout), false; ; {
		var next childUpdate
		switch err := decoder.Decode(&next); {
		case err != nil:
			_ = stdin.Close()
			return cmd.Wait()
		case next.Result != nil:
			if a.applyResult(*next.Result, next.Loaded); next.Loaded && !loaded {
				loaded = true
				a.setFailure("")
			}
		default:
			a.setFailure(next.Failure)
		}
	}
}

func (a *Analyzer) setFailure(failure string) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.failure = failure
}

// applyResult only adds to the result until every bundle has loaded.
func (a *Analyzer) applyResult(result Result, loaded bool) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if !result.Resolved || !loaded {
		result.Resolved, result.Plurals = a.result.Resolved, slices.Compact(slices.Sorted(slices.Values(slices.Concat(result.Plurals, a.result.Plurals))))
	} else if !a.result.Resolved || !slices.Equal(result.Plurals, a.result.Plurals) {
		a.log.Info("OPA's policies are analysed", "resources", result.Plurals)
	}
	for _, plural := range a.result.Plurals {
		if !slices.Contains(result.Plurals, plural) {
			a.unusedSince[plural] = time.Now()
		}
	}
	a.result = result
}
