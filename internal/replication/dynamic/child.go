package dynamic

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/open-policy-agent/opa/v1/ast"
	"github.com/open-policy-agent/opa/v1/logging"
	"github.com/open-policy-agent/opa/v1/plugins"
	opabundle "github.com/open-policy-agent/opa/v1/plugins/bundle"
	"github.com/open-policy-agent/opa/v1/sdk"

	"github.com/shardkeeper/shardkeeper/internal/util/cputime"
	"github.com/shardkeeper/shardkeeper/internal/util/loop"
	"github.com/shardkeeper/shardkeeper/internal/util/subprocess"
)

const (
	// childFlag is the only argument of the process that loads the bundles.
	childFlag    = "--internal-bundle-analysis"
	pollInterval = 250 * time.Millisecond

	// The child ends once it has used this much CPU time without a pause, or this much memory.
	cpuLimit    = 20 * time.Second
	memoryLimit = 1 << 30
	// idleCPU is more than an idle child uses in one poll.
	idleCPU = 5 * time.Millisecond
)

// childConfig is what a child reads from its standard input.
type childConfig struct {
	Config           []byte
	Version          ast.RegoVersion
	Entrypoint, Data []string
}

// childUpdate is a line of a child's output. It has either a Result, or the Failure, which is empty once that has cleared.
type childUpdate struct {
	Result *Result
	// Loaded means that the Result covers all the bundles.
	Loaded  bool
	Failure string
}

//nolint:gochecknoinits // Any program or test that imports this package must be able to serve as its child process.
func init() {
	if len(os.Args) == 2 && os.Args[1] == childFlag {
		serveParent()
		os.Exit(0)
	}
}

// child loads bundles as an OPA would, and tells its parent what they read. It does not use package subprocess,
// because it runs for good, streams its results, and needs the environment and the network.
type child struct {
	childConfig
	stop context.CancelFunc

	mu  sync.Mutex
	out *json.Encoder
}

func serveParent() {
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	c := &child{stop: stop, out: json.NewEncoder(os.Stdout)}
	if json.NewDecoder(os.Stdin).Decode(&c.childConfig) != nil {
		return
	}
	go func() {
		// Standard input closes when the parent dies.
		_, _ = io.Copy(io.Discard, os.Stdin)
		stop()
	}()
	go c.loadBundles(ctx)
	c.enforceLimits(ctx)
}

func (c *child) send(next childUpdate) {
	c.mu.Lock()
	defer c.mu.Unlock()
	_ = c.out.Encode(next)
}

// enforceLimits returns when ctx ends or a limit is passed.
func (c *child) enforceLimits(ctx context.Context) {
	atPause := cputime.Process()
	for last := atPause; loop.Sleep(ctx, pollInterval); {
		now := cputime.Process()
		if now-last < idleCPU {
			atPause = now
		}
		last = now
		if now-atPause > cpuLimit || subprocess.MemoryInUse() > memoryLimit {
			const format = "loading its bundles takes more than the limit of %s of CPU time or %d MiB"
			c.send(childUpdate{Failure: fmt.Sprintf(format, cpuLimit, memoryLimit>>20)})
			return
		}
	}
}

func (c *child) loadBundles(ctx context.Context) {
	defer c.stop()
	var manager *plugins.Manager
	ready := make(chan struct{})
	_, err := sdk.New(ctx, sdk.Options{
		Config: bytes.NewReader(c.Config), Ready: ready, RegoVersion: c.Version,
		Logger: logging.NewNoOpLogger(), ConsoleLogger: logging.NewNoOpLogger(),
		ManagerOpts: []func(*plugins.Manager){func(m *plugins.Manager) { manager = m }},
	})
	if err != nil {
		c.send(childUpdate{Failure: err.Error()})
		return
	}
	var analysed *ast.Compiler
	var listening *opabundle.Plugin
	for wasLoaded := false; loop.Sleep(ctx, pollInterval); {
		// With discovery, the plugin appears later.
		if plugin := opabundle.Lookup(manager); plugin != nil && plugin != listening {
			listening = plugin
			plugin.RegisterBulkListener(configFlag, c.onBundleStatus)
		}
		loaded := false
		select {
		case <-ready:
			loaded = true
		default:
		}
		compiler := manager.GetCompiler()
		if compiler != nil && len(compiler.Modules) > 0 && (compiler != analysed || loaded != wasLoaded) {
			analysed, wasLoaded = compiler, loaded
			c.send(childUpdate{Result: new(findReferences(compiler, refOf(c.Entrypoint), refOf(c.Data))), Loaded: loaded})
		}
	}
}

// onBundleStatus reports failed downloads. It ends the child if a bundle may be in the other version of Rego.
func (c *child) onBundleStatus(statuses map[string]*opabundle.Status) {
	failure, wrongRego := "", false
	for _, name := range slices.Sorted(maps.Keys(statuses)) {
		if status := statuses[name]; status.Code != "" {
			cause, _, _ := strings.Cut(fmt.Sprint(status.Message, " ", errors.Join(status.Errors...)), "\n")
			failure = fmt.Sprintf("the bundle %s does not load: %s", name, strings.TrimSuffix(cause, " <nil>"))
			wrongRego = wrongRego || strings.Contains(fmt.Sprint(status.Message, status.Errors), ast.ParseErr)
		}
	}
	c.send(childUpdate{Failure: failure})
	if wrongRego {
		c.stop()
	}
}

func refOf(path []string) ast.Ref {
	ref := ast.DefaultRootRef.Copy()
	for _, step := range path {
		ref = ref.Append(ast.StringTerm(step))
	}
	return ref
}
