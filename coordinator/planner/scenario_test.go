package planner

import (
	"cmp"
	"encoding/json"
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
// commands (see scenario.run), a line of four dashes, and what the commands print. To accept a change, run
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
			w := newScenario(t)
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

// scenario stands in for the cluster, the ledger, the workers and the leader's loop.
type scenario struct {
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
	// objects is keyed by stream ID.
	objects map[string]int
	silent  map[string]bool
	// shown is the last plan that was printed.
	shown []string
}

func newScenario(t *testing.T) *scenario {
	w := &scenario{t: t, cluster: "first", policies: map[string]string{}, objects: map[string]int{}, silent: map[string]bool{}}
	w.config = Config{Shards: 12, WorkerTimeout: 10 * time.Second, NewToken: func() string {
		w.tokens++
		return fmt.Sprint("t", w.tokens)
	}}
	w.in.Now = time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)
	w.in.Counts = map[string]int{}
	w.run("serve", []string{"Namespace", "Pod", "Service", "ConfigMap", "Deployment", "Lease", "Secret"})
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

func (s *scenario) number(text string) int {
	n, err := strconv.Atoi(text)
	require.NoError(s.t, err)
	return n
}

func (s *scenario) duration(text string) time.Duration {
	d, err := time.ParseDuration(text)
	require.NoError(s.t, err)
	return d
}

func (s *scenario) run(command string, args []string) {
	view := &s.in.View
	switch command {
	// Settings.
	case "shards": // COUNT
		s.config.Shards = s.number(args[0])
	case "startup-delay": // DURATION
		s.config.StartupDelay = s.duration(args[0])
	case "lease": // NAMESPACE NAME
		s.config.OwnedLeases = []object.Key{{Namespace: args[0], Name: args[1]}}
	case "exclude": // KIND...
		s.config.Excluded = args
	case "allow-secrets": // true|false
		s.config.AllowSecrets = args[0] == "true"
	case "replicate": // KIND...
		s.replicated = args

	// The cluster.
	case "cluster": // UID
		s.cluster = args[0]
	case "serve": // KIND...: discovery finds just these
		s.catalog = object.Catalog{}
		for _, kind := range args {
			s.catalog.Resources = append(s.catalog.Resources, resource(kind))
		}
	case "fail-api": // GROUP
		s.catalog.Resources = slices.DeleteFunc(s.catalog.Resources, func(r object.Resource) bool { return r.Group == args[0] })
		s.catalog.Failed = []object.DiscoveryFailure{{GroupVersion: schema.GroupVersion{Group: args[0], Version: "v1"}, Reason: "timeout"}}
	case "objects": // STREAM=COUNT...
		for id, count := range options(args) {
			s.objects[id] = s.number(count)
		}
	case "constraint": // NAME KIND[,KIND...] [field=FIELD] [inventory=KIND] [namespace-selector] [broken]
		s.policies[args[0]] = constraintYAML(args[0], args[1], options(args[2:]))
	case "expansion": // [broken]: Deployments generate Pods
		s.policies["expansion"] = expansionYAML(len(args) > 0)
	case "delete": // NAME
		delete(s.policies, args[0])
	case "policies": // unread|read
		s.unread = args[0] == "unread"

	// Workers and time.
	case "join", "resume": // WORKER...
		for _, id := range args {
			view.Members[id] = ledger.Member{}
			s.silent[id] = false
		}
	case "leave": // WORKER
		delete(view.Members, args[0])
		delete(view.Reports, args[0])
	case "pause": // WORKER
		s.silent[args[0]] = true
	case "tick": // DURATION
		s.in.Now = s.in.Now.Add(s.duration(args[0]))
		for id, member := range view.Members {
			if s.silent[id] {
				view.Members[id] = ledger.Member{Age: member.Age + s.duration(args[0])}
			}
		}
	case "grace": // DURATION
		s.in.GraceUntil = s.in.Now.Add(s.duration(args[0]))
	case "work": // [KIND|partitions=listing|evaluating|refused|no-room]...: workers report; slices are done unless named
		s.work(options(args))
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
		s.state = State{}
		s.in.LastPublished, s.in.Desired = nil, nil

	// Answers to the planner's requests.
	case "count": // KIND
		s.in.Counts[resource(args[0]).String()] = s.objects[resource(args[0]).String()]

	case "plan": // one round: prints what changes in the plan, and what the leader must do
		s.plan()
	case "settle": // work and plan until nothing changes, and print the plan that results
		s.settle()
	case "status": // prints the gaps that the API would show
		s.status()
	default:
		s.t.Fatalf("unknown command %q", command)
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
func (s *scenario) load() {
	s.in.Outdated = nil
	if s.unread {
		s.in.Outdated = []finding.Problem{finding.Gap(finding.PoliciesUnavailable, finding.Component("policies"), "they are being read")}
		return
	}
	text := strings.Join(slices.Sorted(maps.Values(s.policies)), "---")
	content := manifest.Read("policies.yaml", strings.NewReader(text))
	require.Empty(s.t, content.Errors)
	set, err := s.compiler.Compile(s.t.Context(), content.Documents, policy.DefaultOptions())
	require.NoError(s.t, err)
	var planned []object.Resource
	for _, stream := range s.in.Previous().Streams {
		planned = append(planned, stream.Resource)
	}
	catalog := s.catalog.WithPrevious(planned)
	s.in.Desired = &Desired{
		Cluster: pool.ClusterIdentity{Cluster: s.cluster}, PoliciesDigest: string(object.Sum([]byte(text))), Constraints: set.Constraints,
		Discovered: s.catalog, Catalog: catalog, Scope: audit.NewPoolScope(set, catalog, s.config.Excluded, false),
	}
	s.in.Replication = Replication{}
	for _, kind := range s.replicated {
		s.in.Replication.Streams = append(s.in.Replication.Streams, pool.Stream{Resource: resource(kind)})
	}
}

func (s *scenario) encode(value any) string {
	encoded, err := json.Marshal(value)
	require.NoError(s.t, err)
	return string(encoded)
}

// round calls Plan and carries out the result. It also checks that Plan leaves its arguments alone, and is repeatable.
func (s *scenario) round() (out Output, changed bool, err error) {
	s.load()
	view := &s.in.View
	arguments := func() string { return s.encode([]any{view, s.in.LastPublished, fmt.Sprint(s.in.Counts, s.state)}) }
	before, tokens := arguments(), s.tokens
	first, _ := Plan(s.config, s.state, s.in)
	require.Equal(s.t, before, arguments(), "Plan has changed its arguments")
	s.tokens = tokens
	if out, err = Plan(s.config, s.state, s.in); err != nil {
		return out, false, err
	}
	require.Equal(s.t, first, out, "Plan is not repeatable")

	s.state = out.State
	s.in.LastPublished = out.Plan
	for _, id := range out.Expired {
		s.run("leave", []string{id})
	}
	view.Counts = slices.DeleteFunc(view.Counts, func(c ledger.Count) bool { return slices.Contains(out.SweepKinds, c.Kind) })
	maps.DeleteFunc(view.Feeds, func(id, _ string) bool { return slices.Contains(out.SweepFeeds, id) })

	// The next round gets the plan as the ledger would return it.
	encoded, plan := s.encode(out.Plan), &pool.Plan{}
	changed = encoded != s.encode(view.Plan)
	require.NoError(s.t, json.Unmarshal([]byte(encoded), plan))
	if s.in.Desired != nil {
		view.PoliciesDigest = s.in.Desired.PoliciesDigest
	}
	view.Plan, view.StoredPlan, view.Slices, view.InputsHash = plan, plan, plan.Slices(), plan.InputsHash(view.PoliciesDigest)
	return out, changed, nil
}

func (s *scenario) work(stages map[string]string) {
	view := &s.in.View
	for id := range view.Members {
		if !s.silent[id] {
			view.Reports[id] = pool.Report{InputsHash: view.InputsHash, Slices: map[string]pool.SliceReport{}}
		}
	}
	for _, slice := range view.Slices {
		owner := view.Plan.Shards[slice.Shard].Owner
		if _, member := view.Members[owner]; !member || s.silent[owner] {
			continue
		}
		report := pool.SliceReport{Claim: pool.ClaimID(view.Plan.Claim(slice))}
		stage := stages[slice.Stream.Kind.Kind]
		if slice.Partition {
			stage = stages["partitions"]
		}
		switch stage {
		case "listing":
		case "no-room":
			report.NoRoom, report.Problem = true, ledger.ErrNoRoom.Error()
		case "refused":
			report.Refused, report.Problem = true, "forbidden"
		default:
			report.Listed, report.Current, report.Evaluated = true, true, stage != "evaluating"
			if report.Objects = s.objects[slice.Stream.ID()]; slice.Partition {
				report.Objects = (report.Objects + int(slice.Shard)) / len(view.Plan.Shards)
			}
			if slice.Stream.Feed != "" {
				view.Feeds[slice.Stream.ID()] = "stamp"
			}
			if slice.Stream.Partitioned() {
				view.Feeds[ledger.PartitionsID(slice.Stream.ID())] = "stamp"
			}
		}
		view.Reports[owner].Slices[slice.ID] = report
	}
}

func (s *scenario) printf(format string, args ...any) { fmt.Fprintf(&s.output, format+"\n", args...) }

func (s *scenario) plan() {
	out, changed, err := s.round()
	if err != nil {
		s.printf("error: %v", err)
		return
	}
	lines := describe(out.Plan)
	for _, line := range s.shown {
		if !slices.Contains(lines, line) {
			s.printf("- %s", line)
		}
	}
	for _, line := range lines {
		if !slices.Contains(s.shown, line) {
			s.printf("+ %s", line)
		}
	}
	if !changed {
		s.printf("no change")
	} else if slices.Equal(lines, s.shown) {
		s.printf("published, with the same work")
	}
	s.shown = lines
	if out.Moves > 0 {
		s.printf("moved shards: %d", out.Moves)
	}
	for _, id := range out.Expired {
		s.printf("expire %s", id)
	}
	for _, kind := range out.SweepKinds {
		s.printf("sweep the findings on %s", kind)
	}
	for _, id := range out.SweepFeeds {
		s.printf("sweep the feed of %s", id)
	}
	for _, stream := range out.Uncounted {
		s.printf("request the size of %s", stream.ID())
	}
}

func (s *scenario) settle() {
	for range 20 {
		s.work(nil)
		out, changed, err := s.round()
		require.NoError(s.t, err)
		if !changed {
			s.work(nil)
			s.shown = describe(out.Plan)
			s.printf("%s", strings.Join(s.shown, "\n"))
			return
		}
	}
	s.t.Fatal("the plan keeps changing")
}

func (s *scenario) status() {
	assessment := pool.Assess(s.in.View)
	if assessment.Complete() {
		s.printf("status: complete")
	}
	for _, problem := range assessment.Problems {
		if problem.IsGap() {
			s.printf("status: %s: %s", problem.Subject, problem.Message)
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
	synced := func(state pool.FeedState) string {
		return strings.Replace(string(state), string(pool.FeedSynced), "synced", 1)
	}
	for _, c := range plan.Constraints {
		add("constraint "+c.Name, map[string]bool{"blocked": c.Blocked, "partial": slices.Contains(plan.PartialConstraints, c.Key)})
	}
	for _, s := range plan.Streams {
		add(fmt.Sprintf("stream %s epoch=%s weight=%d", s.ID(), s.Epoch, s.Weight), map[string]bool{
			"audited": s.Audited, "inventory": s.Inventory, "unmasked": s.Mask == nil, "discovery-failed": s.DiscoveryFailed,
			"partitions=" + synced(s.Partitions): s.Partitioned(), fmt.Sprint("skips=", s.OwnedObjects): len(s.OwnedObjects) > 0,
			"feed=" + s.Feed + ":" + synced(s.FeedState): s.Feed != "",
		})
	}
	for _, slice := range plan.Slices() {
		shard := plan.Shards[slice.Shard]
		if slice.Partition {
			if slice.Shard == 0 {
				add("partitions of "+slice.Stream.ID()+" on", nil)
			}
			lines[len(lines)-1] += " " + cmp.Or(shard.Owner, "-")
			continue
		}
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
