package e2e

import (
	"maps"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardkeeper/shardkeeper/test/testbed"
)

const module = "github.com/shardkeeper/shardkeeper/"

// importGraph holds the direct imports of each of our packages. Ours are named without the module's path.
type importGraph map[string][]string

func listImports(t *testing.T) importGraph {
	list := exec.Command("go", "list", "-f", `{{.ImportPath}} {{join .Imports " "}}`, "./...")
	list.Dir = testbed.Root()
	output, err := list.Output()
	require.NoError(t, err)
	graph := importGraph{}
	for line := range strings.Lines(strings.ReplaceAll(string(output), module, "")) {
		fields := strings.Fields(line)
		graph[fields[0]] = fields[1:]
	}
	return graph
}

// transitive follows imports through our own packages, but not through libraries.
func (g importGraph) transitive(from string) []string {
	all := slices.Clone(g[from])
	for i := 0; i < len(all); i++ {
		for _, next := range g[all[i]] {
			if !slices.Contains(all, next) {
				all = append(all, next)
			}
		}
	}
	return all
}

// matching returns the packages that a pattern names. As for the go command, "a/..." is a and everything below it.
func matching(packages []string, pattern string) []string {
	root, isTree := strings.CutSuffix(pattern, "/...")
	return slices.DeleteFunc(slices.Clone(packages), func(name string) bool {
		return name != root && (!isTree || !strings.HasPrefix(name, root+"/"))
	})
}

func TestImportRules(t *testing.T) {
	const (
		system    = "os/... io/... net/... syscall "
		ours      = "internal/... coordinator/... worker shard "
		redis     = "github.com/redis/... github.com/alicebob/... internal/ledger/... "
		apiServer = "k8s.io/client-go/... sigs.k8s.io/controller-runtime/... internal/kube "
		engines   = "github.com/open-policy-agent/... github.com/google/cel-go/... "
		policies  = engines + "internal/policy/... "
		roles     = "coordinator/... worker "
		peers     = "github.com/open-policy-agent/gatekeeper/... github.com/open-policy-agent/frameworks/... " +
			"github.com/open-policy-agent/kube-mgmt/... "
	)
	graph := listImports(t)
	all := slices.Collect(maps.Keys(graph))
	for _, rule := range []struct {
		packages, forbidden string
		// direct allows the forbidden packages to be reached through others.
		direct bool
	}{
		{packages: "shard internal/model/jsonscan", forbidden: system + "time k8s.io/... " + ours},
		{packages: "internal/model/fieldmask", forbidden: system + "time k8s.io/... internal/model/object internal/model/finding"},
		{packages: "internal/model/finding", forbidden: "k8s.io/... " + ours},
		{packages: "internal/model/... internal/util/... internal/manifest", forbidden: redis + apiServer + policies},
		{packages: "internal/api/format internal/kube/writer", forbidden: redis + apiServer + policies},
		{packages: "internal/policy/... internal/audit internal/audit/tracker internal/audit/gator", forbidden: redis},
		{packages: "internal/policy internal/audit/... internal/kube/crd", forbidden: apiServer},
		{packages: "internal/kube/crd", forbidden: redis},
		{packages: "internal/policy", forbidden: engines + "internal/policy/analysis", direct: true},
		{packages: "internal/policy/rego", forbidden: "internal/policy internal/policy/cel"},
		{packages: "internal/policy/cel", forbidden: "internal/policy internal/policy/rego"},
		{packages: "internal/policy/vap internal/policy/podsecurity internal/policy/lookup", forbidden: "internal/policy internal/kube"},
		{packages: "internal/kube", forbidden: redis + policies},
		{packages: "internal/ledger/...", forbidden: apiServer + policies},
		{packages: "internal/api/... internal/replication/bundle coordinator/planner", forbidden: apiServer},
		{packages: "internal/api internal/api/client", forbidden: "internal/api/server"},
		{packages: "internal/replication/...", forbidden: "internal/audit"},
		{packages: "coordinator/planner", forbidden: system + "context log/... math/rand/... crypto/rand", direct: true},
		{packages: "internal/...", forbidden: roles},
		{packages: "coordinator/...", forbidden: "worker internal/cli/..."},
		{packages: "worker", forbidden: "coordinator/... internal/cli/..."},
		{packages: "cmd/...", forbidden: "test/... " + peers},
		{packages: "cmd/...", forbidden: "github.com/valyala/fastjson k8s.io/apimachinery/pkg/util/json"},
	} {
		for pattern := range strings.FieldsSeq(rule.packages) {
			names := matching(all, pattern)
			require.NotEmpty(t, names, pattern)
			for _, name := range names {
				imports := graph[name]
				if !rule.direct {
					imports = graph.transitive(name)
				}
				for forbidden := range strings.FieldsSeq(rule.forbidden) {
					if found := matching(imports, forbidden); len(found) > 0 {
						t.Errorf("%s must not depend on %s; see docs/architecture.md", name, found)
					}
				}
			}
		}
	}
}
