package e2e

import (
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardkeeper/shardkeeper/test/testbed"
)

const module = "github.com/shardkeeper/shardkeeper/"

// reach returns every package that one of ours imports, or that those of ours which it
// imports do. What libraries import among themselves is their own business.
func reach(imports map[string][]string, from string) []string {
	all := imports[from]
	for _, imported := range imports[from] {
		all = append(all[:len(all):len(all)], reach(imports, imported)...)
	}
	return all
}

func TestEachPackageKnowsNothingOfWhatTheArchitectureSays(t *testing.T) {
	list := exec.Command("go", "list", "-f", "{{.ImportPath}} {{join .Imports \" \"}}", "./...")
	list.Dir = testbed.Root()
	output, err := list.Output()
	require.NoError(t, err)
	imports := map[string][]string{}
	for line := range strings.Lines(string(output)) {
		fields := strings.Fields(line)
		imports[fields[0]] = fields[1:]
	}

	subjects := map[string][]string{
		"I/O":              {"os", "io", "net", "syscall", "time"},
		"Redis":            {"github.com/redis", "github.com/alicebob", module + "internal/ledger"},
		"the API server":   {"k8s.io/client-go", module + "internal/kube"},
		"policies":         {"github.com/open-policy-agent", module + "internal/policy"},
		"other packages":   {strings.TrimSuffix(module, "/"), "k8s.io"},
		"audit":            {module + "internal/audit"},
		"the worker":       {module + "worker"},
		"the leader":       {module + "coordinator"},
		"the test bed":     {module + "test/testbed"},
		"what it replaces": {"github.com/open-policy-agent/gatekeeper", "github.com/open-policy-agent/frameworks", "github.com/open-policy-agent/kube-mgmt"},
	}
	for name, ignorance := range map[string][]string{
		"shard":                       {"I/O", "other packages"},
		"internal/model/finding":      {"other packages"},
		"internal/model/fieldmask":    {"I/O", "other packages"},
		"internal/util/subprocess":    {"Redis", "the API server", "policies"},
		"internal/policy/analysis":    {"Redis", "the API server"},
		"internal/policy":             {"Redis", "the API server"},
		"internal/audit":              {"Redis", "the API server"},
		"internal/kube":               {"Redis", "policies"},
		"internal/ledger":             {"the API server", "policies"},
		"internal/ledger/feed":        {"the API server", "policies", "the worker"},
		"internal/audit/preview":      {"the API server", "the worker", "the leader"},
		"internal/api/format":         {"Redis", "the API server", "policies"},
		"internal/api/server":         {"the API server", "the worker", "the leader"},
		"internal/replication":        {"audit"},
		"internal/replication/push":   {"audit"},
		"internal/replication/bundle": {"audit", "the API server"},
		"internal/kube/writer":        {"Redis", "the API server", "policies"},
		"internal/kube/crd":           {"Redis", "the API server"},
		"internal/publish":            {"the worker", "the leader"},
		"coordinator":                 {"the worker"},
		"worker":                      {"the leader"},
		"cmd/shardkeeper":             {"the test bed", "what it replaces"},
	} {
		require.NotEmpty(t, imports[module+name], name)
		for _, imported := range reach(imports, module+name) {
			for _, subject := range ignorance {
				for _, prefix := range subjects[subject] {
					if strings.HasPrefix(imported+"/", prefix+"/") {
						t.Errorf("%s must know nothing of %s, but reaches %s", name, subject, imported)
					}
				}
			}
		}
	}
}
