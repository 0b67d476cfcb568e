package planner

import (
	"cmp"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/shardkeeper/shardkeeper/internal/audit"
	"github.com/shardkeeper/shardkeeper/internal/ledger"
	"github.com/shardkeeper/shardkeeper/internal/manifest"
	"github.com/shardkeeper/shardkeeper/internal/model/finding"
	"github.com/shardkeeper/shardkeeper/internal/model/object"
	"github.com/shardkeeper/shardkeeper/internal/policy"
	"github.com/shardkeeper/shardkeeper/internal/pool"
)

//nolint:gochecknoglobals // A test flag must be registered before the tests run.
var rewrite = flag.Bool("rewrite", false, "replace the expected output in testdata by the actual output")

// TestScenarios runs the files in testdata. A file has blocks that are separated by blank lines. A block has comments,
// commands (see world.run), a line of four dashes, and what the commands print. To accept a change, run
//
//	go test ./coordinator/planner -run TestScenarios -rewrite
//
// and review the diff.
func TestScenarios(t *testing.T) {
	paths, err := filepath.Glob("testdata/*.txt")
	require.NoError(t, err)
	require.NotEmpty(t, paths)
	for _, path := range paths {
		t.Run(filepath.Base(path), func(t *testing.T) {
			expected, err := os.ReadFile(path)
			require.NoError(t, err)
			w := newWorld(t)
			var blocks []string
			for block := range strings.SplitSeq(string(expected), "\n\n") {
				commands, _, _ := strings.Cut(block, "----")
				w.output.Reset()
				for line := range strings.Lines(commands) {
					if words := strings.Fields(line); words[0] != "#" {
						w.run(words[0], words[1:])
					}
				}
				blocks = append(blocks, commands+"----\n"+w.output.String())
			}
			actual := strings.Join(blocks, "\n")
			if *rewrite {
				require.NoError(t, os.WriteFile(path, []byte(actual), 0o644))
				return
			}
			require.Equal(t, string(expected), actual)
		})
	}
}

// world stands in for the cluster, the ledger, the workers and the leader's loop.
type world struct {
	t      *testing.T
	output strings.Builder

	config Config
	state  State
	in     Input
	tokens int

	cluster    string
	catalog    object.Catalog
	compiler   policy.Compiler
	policies   map[string]string
	unread     bool
	replicated []string
	// objects is keyed by slice ID.
	objects map[string]int
	silent  map[string]bool
	// shown is the last plan that was printed.
	shown []string
}

func newWorld(t *testing.T) *world {
	w := &world{t: t, cluster: "first", policies: map[string]string{}, objects: map[string]int{}, silent: map[string]bool{}}
	w.config = Config{Shards: 12, WorkerTimeout: 10 * time.Second, NewToken: func() string {
		w.tokens++
		return fmt.Sprint("t", w.tokens)
	}}
	w.in.Now = time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)
	w.in.Survey = Survey{Sizes: map[string]int{}, Censuses: map[string]Census{}}
	w.run("serve", []string{"Namespace", "Pod", "Service", "ConfigMap", "Deployment", "Lease"})
	w.run("flush", nil)
	return w
}

func resource(kind string) object.Resource {
	group := map[string]string{"Deployment": "apps", "Lease": "coordination.k8s.io"}[kind]
	return object.Resource{
		Kind:   object.Kind{Group: group, Version: "v1", Kind: kind},
		Plural: strings.ToLower(kind) + "s", Namespaced: kind != "Namespace", Watchable: true, Preferred: true,
	}
}

// options parses the words of the form NAME=VALUE or NAME.
func options(words []string) map[string]string {
	parsed := map[string]string{}
	for _, word := range words {
		name, value, _ := strings.Cut(word, "=")
		parsed[name] = cmp.Or(value, "true")
	}
	return parsed
}

func (w *world) number(text string) int {
	n, err := strconv.Atoi(text)
	require.NoError(w.t, err)
	return n
}

func (w *world) duration(text string) time.Duration {
	d, err := time.ParseDuration(text)
	require.NoError(w.t, err)
	return d
}

func (w *world) run(command string, args []string) {
	view := &w.in.View
	switch command {
	// Settings.
	case "shards": // COUNT
		w.config.Shards = w.number(args[0])
	case "startup-delay": // DURATION
		w.config.StartupDelay = w.duration(args[0])
	case "lease": // NAMESPACE NAME
		w.config.OwnedLeases = []object.Key{{Namespace: args[0], Name: args[1]}}
	case "exclude": // KIND...
		w.config.Excluded = args
	case "replicate": // KIND...
		w.replicated = args

	// The cluster.
	case "cluster": // UID
		w.cluster = args[0]
	case "serve": // KIND...: discovery finds just these
		w.catalog = object.Catalog{}
		for _, kind := range args {
			w.catalog.Resources = append(w.catalog.Resources, resource(kind))
		}
	case "fail-api": // GROUP
		w.catalog.Resources = slices.DeleteFunc(w.catalog.Resources, func(r object.Resource) bool { return r.Group == args[0] })
		w.catalog.Failed = []object.DiscoveryFailure{{GroupVersion: schema.GroupVersion{Group: args[0], Version: "v1"}, Reason: "timeout"}}
	case "objects": // SLICE=COUNT...
		for id, count := range options(args) {
			w.objects[id] = w.number(count)
		}
	case "constraint": // NAME KIND[,KIND...] [field=FIELD] [inventory=KIND] [namespace-selector] [broken]
		w.policies[args[0]] = constraintYAML(args[0], args[1], options(args[2:]))
	case "expansion": // [broken]: Deployments generate Pods
		w.policies["expansion"] = expansionYAML(len(args) > 0)
	case "delete": // NAME
		delete(w.policies, args[0])
	case "policies": // unread|read
		w.unread = args[0] == "unread"

	// Workers and time.
	case "join", "resume": // WORKER...
		for _, id := range args {
			view.Members[id] = ledger.Member{}
			w.silent[id] = false
		}
	case "leave": // WORKER
		delete(view.Members, args[0])
		delete(view.Reports, args[0])
	case "pause": // WORKER
		w.silent[args[0]] = true
	case "tick": // DURATION
		w.in.Now = w.in.Now.Add(w.duration(args[0]))
		for id, member := range view.Members {
			if w.silent[id] {
				view.Members[id] = ledger.Member{Age: member.Age + w.duration(args[0])}
			}
		}
	case "grace": // DURATION
		w.in.GraceUntil = w.in.Now.Add(w.duration(args[0]))
	case "work": // [KIND=listing|evaluating|refused]...: running workers report on their slices, which are done unless named
		w.work(options(args))
	case "findings": // CONSTRAINT KIND
		i := slices.IndexFunc(view.Plan.Constraints, func(c pool.Constraint) bool { return c.Name == args[0] })
		view.Counts = append(view.Counts, ledger.Count{Kind: resource(args[1]).GroupKind(), Constraint: view.Plan.Constraints[i].Key})

	// The ledger and the leader.
	case "flush":
		*view = pool.View{State: ledger.State{Feeds: map[string]string{}}}
		fallthrough
	case "rewind": // a new incarnation, which keeps the plan and the findings
		view.Incarnation, view.Term, view.Leader = ledger.NewToken(), ledger.NewToken(), "leader"
		view.Members, view.Reports = map[string]ledger.Member{}, map[string]pool.Report{}
		view.Plan, view.Slices = nil, nil
	case "new-leader":
		view.Term = ledger.NewToken()
		w.state = State{}
		w.in.LastPublished, w.in.Desired = nil, nil

	// Answers to the planner's requests.
	case "count": // KIND
		w.in.Survey.Sizes[resource(args[0]).String()] = w.objects[resource(args[0]).String()]
	case "namespaces": // NAME...
		w.in.Survey.NamespacesSynced = true
		w.in.Survey.Namespaces = map[object.Key]object.Raw{}
		for _, name := range args {
			w.in.Survey.Namespaces[object.Key{Name: name}] = object.Raw{}
		}
	case "census": // KIND, and then "refused" or NAMESPACE=COUNT...
		census := Census{Err: errors.New("forbidden"), Refused: true}
		if args[1] != "refused" {
			census = Census{Counts: map[string]int{}}
			for namespace, count := range options(args[1:]) {
				census.Counts[namespace] = w.number(count)
				w.objects[resource(args[0]).String()+"@"+namespace] = w.number(count)
			}
		}
		w.in.Survey.Censuses[resource(args[0]).String()] = census
	case "stored-in": // KIND NAMESPACE...
		id := resource(args[0]).String()
		census := w.in.Survey.Censuses[id]
		census.LedgerEpoch, census.LedgerNamespaces = view.Plan.Stream(id).Epoch, args[1:]
		w.in.Survey.Censuses[id] = census

	case "plan": // one round: prints what changes in the plan, and what the leader must do
		w.plan()
	case "settle": // work and plan until nothing changes, and print the plan that results
		w.settle()
	case "status": // prints the gaps that the API would show
		w.status()
	default:
		w.t.Fatalf("unknown command %q", command)
	}
}

func constraintYAML(name, kinds string, options map[string]string) string {
	condition := "input.review.object." + cmp.Or(options["field"], "spec.x")
	if kind := options["inventory"]; kind != "" {
		condition += "; data.inventory.namespace[_].v1." + kind + "[_].spec.y"
	}
	if options["broken"] != "" {
		condition = "undefined_function(1)"
	}
	match := fmt.Sprintf(`kinds: [{apiGroups: ["*"], kinds: [%s]}]`, kinds)
	if options["namespace-selector"] != "" {
		match += ", namespaceSelector: {matchLabels: {a: b}}"
	}
	return fmt.Sprintf(`
apiVersion: templates.gatekeeper.sh/v1
kind: ConstraintTemplate
metadata: {name: %[1]s}
spec:
  crd: {spec: {names: {kind: %[2]s}}}
  targets:
  - target: admission.k8s.gatekeeper.sh
    rego: |
      package %[1]s
      violation[{"msg": "bad"}] { %[3]s }
---
apiVersion: constraints.gatekeeper.sh/v1beta1
kind: %[2]s
metadata: {name: %[1]s}
spec: {match: {%[4]s}}
`, name, strings.ToUpper(name), condition, match)
}

func expansionYAML(broken bool) string {
	source := "spec.template"
	if broken {
		source = `""`
	}
	return `
apiVersion: expansion.gatekeeper.sh/v1beta1
kind: ExpansionTemplate
metadata: {name: expansion}
spec:
  applyTo: [{groups: [apps], versions: [v1], kinds: [Deployment]}]
  generatedGVK: {group: "", version: v1, kind: Pod}
  templateSource: ` + source + "\n"
}

// load does what the coordinator's desiredStateLoader does.
func (w *world) load() {
	w.in.Outdated = nil
	if w.unread {
		w.in.Outdated = []finding.Problem{finding.Gap(finding.PoliciesUnavailable, finding.Component("policies"), "they are being read")}
		return
	}
	text := strings.Join(slices.Sorted(maps.Values(w.policies)), "---")
	content := manifest.Read("policies.yaml", strings.NewReader(text))
	require.Empty(w.t, content.Errors)
	set, err := w.compiler.Compile(w.t.Context(), content.Documents, policy.DefaultOptions())
	require.NoError(w.t, err)
	var planned []object.Resource
	for _, stream := range w.in.Previous().Streams {
		planned = append(planned, stream.Resource)
	}
	catalog := w.catalog.WithPrevious(planned)
	w.in.Desired = &Desired{
		Cluster: pool.ClusterIdentity{Cluster: w.cluster}, PoliciesDigest: string(object.Sum([]byte(text))), Constraints: set.Constraints,
		Discovered: w.catalog, Catalog: catalog, Scope: audit.NewPoolScope(set, catalog, w.config.Excluded, false),
	}
	w.in.Replication = Replication{}
	for _, kind := range w.replicated {
		w.in.Replication.Streams = append(w.in.Replication.Streams, pool.Stream{Resource: resource(kind)})
	}
}

func (w *world) encode(value any) string {
	encoded, err := json.Marshal(value)
	require.NoError(w.t, err)
	return string(encoded)
}

// round calls Plan and carries out the result. It also checks that Plan leaves its arguments alone, and is repeatable.
func (w *world) round() (out Output, changed bool, err error) {
	w.load()
	view := &w.in.View
	arguments := func() string { return w.encode([]any{view, w.in.LastPublished, fmt.Sprint(w.in.Survey, w.state)}) }
	before, tokens := arguments(), w.tokens
	first, _ := Plan(w.config, w.state, w.in)
	require.Equal(w.t, before, arguments(), "Plan has changed its arguments")
	w.tokens = tokens
	if out, err = Plan(w.config, w.state, w.in); err != nil {
		return out, false, err
	}
	require.Equal(w.t, first, out, "Plan is not repeatable")

	w.state = out.State
	w.in.LastPublished = out.Plan
	for id, census := range w.in.Survey.Censuses {
		census.Applied, census.LedgerNamespaces = census.Counts != nil, nil
		w.in.Survey.Censuses[id] = census
	}
	for _, id := range out.Expired {
		w.run("leave", []string{id})
	}
	view.Counts = slices.DeleteFunc(view.Counts, func(c ledger.Count) bool { return slices.Contains(out.SweepKinds, c.Kind) })
	maps.DeleteFunc(view.Feeds, func(id, _ string) bool { return slices.Contains(out.SweepFeeds, id) })

	// The next round gets the plan as the ledger would return it.
	encoded, plan := w.encode(out.Plan), &pool.Plan{}
	changed = encoded != w.encode(view.Plan)
	require.NoError(w.t, json.Unmarshal([]byte(encoded), plan))
	if w.in.Desired != nil {
		view.PoliciesDigest = w.in.Desired.PoliciesDigest
	}
	view.Plan, view.StoredPlan, view.Slices, view.InputsHash = plan, plan, plan.Slices(), plan.InputsHash(view.PoliciesDigest)
	return out, changed, nil
}

func (w *world) work(stages map[string]string) {
	view := &w.in.View
	for id := range view.Members {
		if !w.silent[id] {
			view.Reports[id] = pool.Report{InputsHash: view.InputsHash, Slices: map[string]pool.SliceReport{}}
		}
	}
	for _, slice := range view.Slices {
		owner := view.Plan.Shards[slice.Shard].Owner
		if _, member := view.Members[owner]; !member || w.silent[owner] {
			continue
		}
		report := pool.SliceReport{Claim: pool.ClaimID(view.Plan.Claim(slice))}
		switch stage := stages[slice.Stream.Kind.Kind]; stage {
		case "listing":
		case "refused":
			report.Refused, report.Problem = true, "forbidden"
		default:
			report.Listed, report.Current, report.Evaluated = true, true, stage != "evaluating"
			report.Objects = w.objects[slice.ID]
			if slice.Stream.Feed != "" {
				view.Feeds[slice.Stream.ID()] = "stamp"
			}
		}
		view.Reports[owner].Slices[slice.ID] = report
	}
}

func (w *world) printf(format string, args ...any) { fmt.Fprintf(&w.output, format+"\n", args...) }

func (w *world) plan() {
	out, changed, err := w.round()
	if err != nil {
		w.printf("error: %v", err)
		return
	}
	lines := describe(out.Plan)
	for _, line := range w.shown {
		if !slices.Contains(lines, line) {
			w.printf("- %s", line)
		}
	}
	for _, line := range lines {
		if !slices.Contains(w.shown, line) {
			w.printf("+ %s", line)
		}
	}
	if !changed {
		w.printf("no change")
	} else if slices.Equal(lines, w.shown) {
		w.printf("published, with the same work")
	}
	w.shown = lines
	if out.Moves > 0 {
		w.printf("moved shards: %d", out.Moves)
	}
	for _, id := range out.Expired {
		w.printf("expire %s", id)
	}
	for _, kind := range out.SweepKinds {
		w.printf("sweep the findings on %s", kind)
	}
	for _, id := range out.SweepFeeds {
		w.printf("sweep the feed of %s", id)
	}
	for _, slice := range out.Requests.Sizes {
		w.printf("request the size of %s", slice.ID)
	}
	for _, stream := range out.Requests.Censuses {
		if _, answered := w.in.Survey.Censuses[stream.ID()]; !answered {
			w.printf("request a census of %s", stream.ID())
		}
	}
	for _, stream := range out.Requests.Ledger {
		w.printf("request the stored namespaces of %s", stream.ID())
	}
}

func (w *world) settle() {
	for range 20 {
		w.work(nil)
		out, changed, err := w.round()
		require.NoError(w.t, err)
		if !changed {
			w.work(nil)
			w.shown = describe(out.Plan)
			w.printf("%s", strings.Join(w.shown, "\n"))
			return
		}
	}
	w.t.Fatal("the plan keeps changing")
}

func (w *world) status() {
	assessment := pool.Assess(w.in.View)
	if assessment.Complete() {
		w.printf("status: complete")
	}
	for _, problem := range assessment.Problems {
		if problem.IsGap() {
			w.printf("status: %s: %s", problem.Subject, problem.Message)
		}
	}
}

// describe has a line for each constraint, stream, slice and problem. Problems show their codes, since other packages own the text.
func describe(plan *pool.Plan) (lines []string) {
	add := func(line string, attributes map[string]bool) {
		for _, text := range slices.Sorted(maps.Keys(attributes)) {
			if attributes[text] {
				line += " " + text
			}
		}
		lines = append(lines, line)
	}
	for _, c := range plan.Constraints {
		add("constraint "+c.Name, map[string]bool{"blocked": c.Blocked, "partial": slices.Contains(plan.PartialConstraints, c.Key)})
	}
	for _, s := range plan.Streams {
		add(fmt.Sprintf("stream %s epoch=%s weight=%d", s.ID(), s.Epoch, s.Weight), map[string]bool{
			"audited": s.Audited, "inventory": s.Inventory, "unmasked": s.Mask == nil, "discovery-failed": s.DiscoveryFailed,
			"census-pending": s.CensusPending, fmt.Sprint("skips=", s.OwnedObjects): len(s.OwnedObjects) > 0,
			"feed=" + s.Feed + ":" + strings.Replace(string(s.FeedState), string(pool.FeedSynced), "synced", 1): s.Feed != "",
		})
	}
	for _, slice := range plan.Slices() {
		shard := plan.Shards[slice.Shard]
		add(fmt.Sprintf("slice %s shard=%d", slice.ID, slice.Shard), map[string]bool{
			"unowned": shard.Owner == "", "owner=" + shard.Owner + ":" + shard.Epoch: shard.Owner != "",
		})
	}
	for _, problem := range plan.Problems {
		add(fmt.Sprintf("%s %s %s", problem.Severity, problem.Code, problem.Subject), nil)
	}
	if plan.EverSealed {
		add("sealed", nil)
	}
	return lines
}
