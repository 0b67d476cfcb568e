// Package dynamic finds the resources that an OPA's policies read, by downloading the
// bundles in its configuration and following references from an entrypoint.
//
// A result stands until there is a better one: a failed download or a missing
// entrypoint never shrinks it. Turning names into resources is left to callers.
package dynamic

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"os"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/open-policy-agent/opa/v1/ast"
	"github.com/open-policy-agent/opa/v1/logging"
	"github.com/open-policy-agent/opa/v1/plugins"
	opabundle "github.com/open-policy-agent/opa/v1/plugins/bundle"
	"github.com/open-policy-agent/opa/v1/sdk"

	"github.com/shardkeeper/shardkeeper/internal/finding"
	"github.com/shardkeeper/shardkeeper/internal/manifest"
	"github.com/shardkeeper/shardkeeper/internal/pace"
)

const (
	poll    = 250 * time.Millisecond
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
	config     []byte
	entrypoint ast.Ref
	data       ast.Ref
	log        *slog.Logger
	// gracePeriod is how long an OPA may go on with a bundle after the Analyzer has seen the next.
	gracePeriod time.Duration

	mu     sync.Mutex
	result Result
	// unusedSince holds the plurals that earlier bundles read.
	unusedSince map[string]time.Time
	// failure is why the bundles do not load, and wrongRego whether that is their version.
	failure   string
	wrongRego bool
}

// New reads an OPA's configuration. entrypoint is like main/main, and dataPath is where
// resources are replicated to. The bundles that this pool serves are passed over, since
// they wait for the result.
func New(path string, text []byte, entrypoint string, dataPath, served []string, log *slog.Logger) (*Analyzer, error) {
	// opa run expands these too.
	text = regexp.MustCompile(`\$\{\w+\}`).ReplaceAllFunc(text, func(name []byte) []byte { return []byte(os.Getenv(string(name[2 : len(name)-1]))) })
	value, failure := manifest.Value(path, text)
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
		config: config, entrypoint: refOf(steps), data: refOf(dataPath), log: log,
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

func refOf(path []string) ast.Ref {
	ref := ast.DefaultRootRef.Copy()
	for _, step := range path {
		ref = ref.Append(ast.StringTerm(step))
	}
	return ref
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
		result.Problems = append(slices.Clip(result.Problems), finding.Gap(subject, "%s", a.failure))
	case !result.Resolved && len(result.Problems) == 0:
		result.Problems = []finding.Problem{finding.Gap(subject, "its bundles have not been analysed yet")}
	}
	return result
}

// Run analyses until ctx ends. A bundle need not say which Rego it is in, so each
// version gets its turn after one that does not parse.
func (a *Analyzer) Run(ctx context.Context) {
	versions := []ast.RegoVersion{ast.RegoV0, ast.RegoV1}
	for turn := 0; pace.Sleep(ctx, min(time.Duration(max(turn-1, 0))*time.Second, time.Minute)); turn++ {
		if err := a.follow(ctx, versions[turn%len(versions)]); err != nil {
			a.mu.Lock()
			a.failure = err.Error()
			a.mu.Unlock()
		}
	}
}

func (a *Analyzer) follow(ctx context.Context, version ast.RegoVersion) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var manager *plugins.Manager
	ready := make(chan struct{})
	opa, err := sdk.New(ctx, sdk.Options{
		Config: bytes.NewReader(a.config), Ready: ready, RegoVersion: version,
		Logger: logging.NewNoOpLogger(), ConsoleLogger: logging.NewNoOpLogger(),
		ManagerOpts: []func(*plugins.Manager){func(m *plugins.Manager) { manager = m }},
	})
	if err != nil {
		return err
	}
	defer func() {
		stopping, stopped := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
		defer stopped()
		opa.Stop(stopping)
	}()

	var analysed *ast.Compiler
	var listening *opabundle.Plugin
	for wasLoaded := false; pace.Sleep(ctx, poll) && !a.takeWrongRego(); {
		// With discovery, the plugin appears later.
		if plugin := opabundle.Lookup(manager); plugin != nil && plugin != listening {
			listening = plugin
			plugin.RegisterBulkListener(subject, a.noteStatus)
		}
		loaded := false
		select {
		case <-ready:
			loaded = true
		default:
		}
		if compiler := manager.GetCompiler(); compiler != nil && len(compiler.Modules) > 0 && (compiler != analysed || loaded != wasLoaded) {
			analysed, wasLoaded = compiler, loaded
			a.analyse(compiler, loaded)
		}
	}
	return nil
}

func (a *Analyzer) takeWrongRego() (wrong bool) {
	a.mu.Lock()
	defer a.mu.Unlock()
	wrong, a.wrongRego = a.wrongRego, false
	return wrong
}

func (a *Analyzer) noteStatus(statuses map[string]*opabundle.Status) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.failure = ""
	for _, name := range slices.Sorted(maps.Keys(statuses)) {
		if status := statuses[name]; status.Code != "" {
			cause, _, _ := strings.Cut(fmt.Sprint(status.Message, " ", errors.Join(status.Errors...)), "\n")
			a.failure = fmt.Sprintf("the bundle %s does not load: %s", name, strings.TrimSuffix(cause, " <nil>"))
			a.wrongRego = a.wrongRego || strings.Contains(fmt.Sprint(status.Message, status.Errors), ast.ParseErr)
		}
	}
}

// analyse only adds to the result until every bundle has loaded.
func (a *Analyzer) analyse(compiler *ast.Compiler, loaded bool) {
	result := referenced(compiler, a.entrypoint, a.data)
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
