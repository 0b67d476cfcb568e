package coordinator

import (
	"context"
	"encoding/json"
	"time"

	"github.com/shardkeeper/shardkeeper/internal/manifest"
	"github.com/shardkeeper/shardkeeper/internal/model/object"
	"github.com/shardkeeper/shardkeeper/internal/policy"
	"github.com/shardkeeper/shardkeeper/internal/policy/source"
	"github.com/shardkeeper/shardkeeper/internal/pool"
	"github.com/shardkeeper/shardkeeper/internal/util/loop"
)

const (
	// firstTrialLimit is the CPU time for which a template can hold up the others.
	// One that needs more is a gap until it has been tried with the full limit.
	firstTrialLimit = time.Second
	// compileWait is how long planning waits for the compiler, so that most edits need no plan with a gap.
	compileWait = pool.HeartbeatInterval / 2
)

// policyVersion is one version of the policy objects, with the options to compile them under. The digest covers both.
type policyVersion struct {
	documents       []manifest.Document
	options         policy.Options
	documentsDigest object.Digest
}

// compiledPolicies is a policyVersion that is ready to be published.
type compiledPolicies struct {
	policyVersion
	set *policy.Set
	// encoded is the pool.Policies that workers get, and digest is its digest.
	encoded []byte
	digest  string
}

// backgroundCompiler compiles beside planning, so that a slow policy does not delay the reassignment of shards.
// It is not safe for concurrent use. Its tasks end with their context.
type backgroundCompiler struct {
	config  Config
	changed loop.Notifier
	// passed holds the trial compilations that this leader or an earlier one has seen pass.
	passed policy.Trials
	// latest is nil until the first compilation has finished.
	latest *compiledPolicies

	compiling *task[*compiledPolicies]
	// trial gives one slow template or constraint the full CPU limit. trialEnded means that latest lacks its result.
	trial      *task[struct{}]
	trialEnded bool
}

// poll moves latest toward a version. A compilation is never cancelled for a newer one,
// so that policies which keep changing are still loaded.
func (b *backgroundCompiler) poll(ctx context.Context, version policyVersion) error {
	if err := b.collect(); err != nil {
		return err
	}
	if b.compiling == nil && (!b.has(version) || b.trialEnded) {
		options := policy.TrialOptions{Known: b.passed, CPULimit: firstTrialLimit}
		b.trialEnded = false
		b.compiling = startTask(b.changed, func() (*compiledPolicies, error) { return compile(ctx, b.config, version, options) })
		b.compiling.wait(compileWait)
		if err := b.collect(); err != nil {
			return err
		}
	}
	if b.compiling == nil && b.trial == nil && !b.trialEnded && b.latest.set.HasPendingTrials() {
		set := b.latest.set
		b.trial = startTask(b.changed, func() (struct{}, error) { return struct{}{}, b.config.Compiler.FinishPendingTrial(ctx, set) })
	}
	return nil
}

// has reports whether latest was compiled from the version.
func (b *backgroundCompiler) has(version policyVersion) bool {
	return b.latest != nil && b.latest.documentsDigest == version.documentsDigest
}

// collect takes the results of the tasks that have finished.
func (b *backgroundCompiler) collect() error {
	if t := b.trial; t.finished() {
		b.trial, b.trialEnded = nil, true
		if t.err != nil {
			return t.err
		}
	}
	if t := b.compiling; t.finished() {
		b.compiling = nil
		if t.err != nil {
			return t.err
		}
		b.latest, b.passed = t.result, t.result.set.Trials.Passed()
	}
	return nil
}

func compile(ctx context.Context, config Config, version policyVersion, options policy.TrialOptions) (*compiledPolicies, error) {
	set, err := config.Compiler.CompileWith(ctx, version.documents, version.options, options)
	if err != nil {
		return nil, err
	}
	set.Lint(source.ClusterSchemas(ctx, config.Cluster))
	policies := pool.Policies{Documents: version.documents, Options: version.options, Interval: config.Interval, Trials: set.Trials}
	encoded, err := json.Marshal(policies)
	return &compiledPolicies{policyVersion: version, set: set, encoded: encoded, digest: string(object.Sum(encoded))}, err
}
