// Package dynamic finds the resources that an OPA's policies read. It downloads the bundles in the
// OPA's configuration, and follows the references from an entrypoint.
//
// A failed download or a missing entrypoint never removes anything from the result. Turning
// plurals into resources is left to callers.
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
	configFlag = "--opa-config"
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
	child childConfig
	log   *slog.Logger
	// gracePeriod is how long an OPA may still have an old bundle after the Analyzer has seen the new one.
	gracePeriod time.Duration

	mu     sync.Mutex
	result Result
	// unusedSince holds the plurals that only earlier bundles read. They stay in the Result for gracePeriod.
	unusedSince map[string]time.Time
	// failure is why the bundles do not load.
	failure string
}

// New takes the text of an OPA's configuration file. entrypoint is a rule such as main/main, and dataPath is
// where resources are replicated to. served names this pool's own bundles. They are skipped, since they
// are not served until the analysis is done.
func New(path string, text []byte, entrypoint string, dataPath, served []string, log *slog.Logger) (*Analyzer, error) {
	config, err := downloadConfig(path, text, served)
	if err != nil {
		return nil, err
	}
	steps := strings.FieldsFunc(strings.TrimPrefix(entrypoint, "data."), func(r rune) bool { return r == '/' || r == '.' })
	if len(steps) == 0 {
		return nil, errors.New("--analysis-entrypoint must name a rule, such as main/main")
	}
	return &Analyzer{
		child: childConfig{Config: config, Entrypoint: steps, Data: dataPath}, log: log,
		gracePeriod: 2 * longestDelay(config), unusedSince: map[string]time.Time{},
	}, nil
}

// downloadConfig cuts an OPA's configuration down to what is needed to download its bundles, as JSON.
func downloadConfig(path string, text []byte, served []string) ([]byte, error) {
	// opa run expands ${NAME} too.
	getenv := func(match []byte) []byte { return []byte(os.Getenv(string(match[2 : len(match)-1]))) }
	value, failure := manifest.ParseValue(path, regexp.MustCompile(`\$\{\w+\}`).ReplaceAllFunc(text, getenv))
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
	// The child must not send status or decision logs as if it were the OPA, or write to the OPA's disk.
	maps.DeleteFunc(settings, func(key string, _ any) bool {
		return !slices.Contains([]string{"services", "bundles", "bundle", "discovery", "keys", "labels"}, key)
	})
	for _, source := range append(slices.Collect(maps.Values(sources)), settings["discovery"]) {
		if fields, ok := source.(map[string]any); ok {
			delete(fields, "persist")
		}
	}
	return json.Marshal(settings)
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

// Result returns the latest result.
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
		result.Problems = append(slices.Clip(result.Problems), configGap(finding.BundleAnalysis, a.failure))
	case !result.Resolved && len(result.Problems) == 0:
		result.Problems = []finding.Problem{configGap(finding.InProgress, "its bundles have not been analysed yet")}
	}
	return result
}

func configGap(code finding.Code, message string) finding.Problem {
	return finding.Gap(code, finding.Argument(configFlag), "%s", message)
}

// Run analyses until ctx ends. A bundle need not say which version of Rego it is in, so each restart of the
// child tries the other. The first restart is immediate, and later ones wait longer and longer.
func (a *Analyzer) Run(ctx context.Context) {
	versions := []ast.RegoVersion{ast.RegoV0, ast.RegoV1}
	for attempt := 0; loop.Sleep(ctx, min(time.Duration(max(attempt-1, 0))*time.Second, time.Minute)); attempt++ {
		if err := a.runChild(ctx, versions[attempt%len(versions)]); err != nil && ctx.Err() == nil {
			a.setFailure(fmt.Sprint("the process that analyses its bundles has failed: ", err))
		}
	}
}

// runChild returns when the child process exits. The work is in a child because only killing it can stop OPA's compiler.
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
	config := a.child
	config.Version = version
	// If this fails the child has ended, and Wait says how.
	_ = json.NewEncoder(stdin).Encode(config)
	decoder := json.NewDecoder(stdout)
	for loaded := false; ; {
		var next childUpdate
		switch err := decoder.Decode(&next); {
		case err != nil:
			_ = stdin.Close()
			return cmd.Wait()
		case next.Result != nil:
			a.applyResult(*next.Result, next.Loaded)
			if next.Loaded && !loaded {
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

// applyResult replaces the result. Until every bundle has loaded, it only adds plurals.
func (a *Analyzer) applyResult(result Result, loaded bool) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if !result.Resolved || !loaded {
		result.Resolved = a.result.Resolved
		result.Plurals = slices.Compact(slices.Sorted(slices.Values(slices.Concat(result.Plurals, a.result.Plurals))))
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
