package main

import (
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/spf13/pflag"
	"github.com/stretchr/testify/require"

	"github.com/shardkeeper/shardkeeper/internal/cli/settings"
)

func TestAFlagBeatsTheEnvironmentWhichBeatsTheFile(t *testing.T) {
	// The key redis-url belongs to other commands, so one file can serve them all.
	config := file(t, "config.yaml",
		"\uFEFF---\r\npolicies:\r\n  - "+examplePolicies+"\r\noutput: jsonl\r\nredis-url: redis://127.0.0.1\r\n---\r\n")
	audit := []string{"audit", "-f", exampleCluster, "--config", config}
	require.Equal(t, 4, strings.Count(run(t, audit...).is(t, 1, "3 constraints").stdout, `"message"`))

	t.Setenv("SHARDKEEPER_POLICIES", pinnedImages+","+examplePolicies+"/unique-hosts.yaml")
	t.Setenv("SHARDKEEPER_SERVICE_PORT", "set by Kubernetes, for a Service of this name")
	run(t, audit...).is(t, 1, "2 constraints")
	run(t, append(audit, "--policies", pinnedImages)...).is(t, 0, "1 constraint;")

	t.Setenv("SHARDKEEPER_CONFIG", file(t, "CONFIG.JSON", `{"output": "jsonl"}`))
	require.Contains(t, run(t, "audit", "-f", exampleCluster).stdout, `"message"`)
}

func TestBadSettingsAreNamed(t *testing.T) {
	for want, config := range map[string]string{
		`unknown key "redis_url"; the nearest known one is "redis-url"`: "redis_url: x",
		`unknown key "redis.url"; the nearest known one is "redis-url"`: "redis: {url: x}",
		`config.yaml: shards: invalid value "many"`:                     "shards: many",
		"listen: it takes one value, not a list":                        "listen: [a, b]",
		"listen takes a plain value, not a map":                         "listen: {port: 1}",
		"audit-interval: invalid value \"0\": it must be a number":      "audit-interval: 0",
		"config.yaml:2: invalid YAML":                                   "id: a\nid: b: c",
		"there must be only one document":                               "id: a\n---\nid: b",
		"larger than the limit of 1 MiB":                                strings.Repeat("#", 2<<20),
	} {
		run(t, "coordinator", "--config", file(t, "config.yaml", config)).is(t, 2, want)
	}
	run(t, "audit", "--polices", "x").is(t, 2, "the nearest known one is --policies")
	run(t, "worker", "--policies", "x").is(t, 2, "it belongs to audit, coordinator, ")
	run(t, "audti").is(t, 2, "audit")
	t.Setenv("SHARDKEEPER_OUTPUT", "xml")
	run(t, "audit").is(t, 2, `SHARDKEEPER_OUTPUT: invalid value "xml": it must be one of table, jsonl`)
}

func TestNoSettingIsDroppedInSilence(t *testing.T) {
	audit := []string{"audit", "--policies", pinnedImages, "-f", exampleCluster}
	run(t, append(audit, "-o", "json", "--output=csv")...).is(t, 2, "--output is given more than once")
	run(t, append(audit, "--stats", "--stats=false")...).is(t, 2, "--stats is given more than once")
	run(t, append(audit, "--config=a", "--config=b")...).is(t, 2, "--config is given more than once")
	run(t, append(audit, "-ojson", "-o", "json", "--exclude-kinds=a", "--exclude-kinds=b")...).is(t, 0, "complete")
	run(t, "run", "--operation=audit", "--operation=status", "--kubeconfig=absent").is(t, 2, "kubeconfig: ")

	for name, value := range map[string]string{
		"SERVICE_HOST": "10.0.0.1", "SERVICE_PORT_HTTP_API": "80", "PORT": "tcp://10.0.0.1:80", "PORT_80_TCP": "tcp://10.0.0.1:80",
		"REDIS_PORT": "tcp://10.0.0.2:6379", "REDIS_PORT_6379_TCP_ADDR": "10.0.0.2", "WRITE_STATUS": "false",
	} {
		t.Setenv("SHARDKEEPER_"+name, value)
	}
	run(t, audit...).is(t, 0, "complete")
	t.Setenv("SHARDKEEPER_WRITE_STAUS", "s3cret")
	const unknown = "unknown variable SHARDKEEPER_WRITE_STAUS; the nearest known one is SHARDKEEPER_WRITE_STATUS"
	require.NotContains(t, run(t, "run", "--kubeconfig=absent").is(t, 2, unknown).stderr, "s3cret")
	run(t, "version").is(t, 0, "")
	run(t, "--kubeconfig=absent").is(t, 2, "WARNING: "+unknown).is(t, 2, "kubeconfig: ")
	t.Setenv("SHARDKEEPER_REPLICAT", "v1/pods")
	run(t, "--kubeconfig=absent").is(t, 2, "shardkeeper: unknown variable SHARDKEEPER_REPLICAT")
}

func unreachableCluster(t *testing.T) (kubeconfig string) {
	return file(t, "kubeconfig", "clusters: [{name: c, cluster: {server: 'https://127.0.0.1:1'}}]\n"+
		"contexts: [{name: c, context: {cluster: c}}]\ncurrent-context: c")
}

func TestRolesRefuseSettingsThatCannotWork(t *testing.T) {
	kubeconfig := unreachableCluster(t)
	const redis, lease = "--redis-url=redis://127.0.0.1:1", "--leader-election-namespace=default"
	for want, args := range map[string][]string{
		"--redis-url is required":                     {"worker"},
		"needs --leader-election-namespace":           {"coordinator", redis},
		"must be above --leader-elect-renew-deadline": {"coordinator", redis, lease, "--leader-elect-lease-duration=7500ms"},
		"1.2 times --leader-elect-retry-period":       {"coordinator", redis, lease, "--leader-elect-retry-period=6"},
		"write --namespaces=opa,other":                {"run", "--policies=opa,other"},
		"the label is always required":                {"run", "--require-policy-label"},
		"or --allow-unauthenticated":                  {"run", "--listen=0.0.0.0:0"},
		"there is no bundle named shop":               {"run", "--grant=bundle:shop=serviceaccount:a/b"},
		"--grant must be":                             {"run", "--grant=api=s3cret"},
		"--allow-secrets-in-redis":                    {"run", redis, "--replicate=v1/secrets"},
		"would both be data.kubernetes.pods":          {"run", "--replicate=v1/pods", "--replicate=metrics.k8s.io/v1beta1/pods"},
		`--replicate: "pods" is not`:                  {"--replicate=pods"},
		"--opa-auth-token-file, not both":             {"--opa-auth-token=s3cret", "--opa-auth-token-file=x"},
		"--opa-url must look like":                    {"--opa-url=localhost:8181", "--opa-auth-tokn", "s3cret"},
		"--worker-timeout is 1s":                      {"run", "--worker-timeout=1"},
		"with a type from [constraints":               {"run", "--write-mode=pods=create-only"},
		"with a mode from [owned-fields":              {"run", "--write-mode=reports=never"},
		"--write-qps and --write-burst must be":       {"run", "--write-qps=NaN"},
		"--constraint-violations-limit must not":      {"run", "--constraint-violations-limit=-1"},
		"--manage-crds has no use with --policies":    {"run", "--manage-crds", "--policies", examplePolicies},
		"have no use with --audit=false":              {"run", "--audit=false", "--reports=openreports"},
		"--shards is 0":                               {"run", "--shards=0"},
		"--policies: absent: no such file":            {"run", "--policies=absent"},
		"--redis-password-file":                       {"worker", redis, "--redis-password-file=absent"},
		"holds no PEM certificate":                    {"worker", redis, "--redis-ca-file", kubeconfig},
		"--listen":                                    {"run", "--listen=127.0.0.1:port"},
		`"redis://***@127.0.0.1"`:                     {"worker", "redis://user:s3cret@127.0.0.1"},
	} {
		require.NotContains(t, run(t, append(args, "--kubeconfig", kubeconfig)...).is(t, 2, want).stderr, "s3cret")
	}
}

func TestTheExampleConfigsLoadAndNameEverySetting(t *testing.T) {
	for _, command := range newRoot(standalone, nil).Commands() {
		path := filepath.Join("../../configs", command.Name()+".yaml")
		// The commands that only ask a pool have a kubeconfig too, but read nothing with it.
		if command.Flags().Lookup("kube-api-qps") == nil {
			continue
		}
		// A setting that is commented out must work too, once it is not.
		text := regexp.MustCompile(`(?m)^#([a-z0-9-]+:)`).ReplaceAllString(readText(t, path), "$1")
		command.Flags().VisitAll(func(flag *pflag.Flag) {
			if command.Name() != "run" && command.Name() != "doctor" {
				require.Contains(t, text, "\n"+flag.Name+":", path)
			}
		})
		require.NoError(t, command.ParseFlags([]string{"--config", file(t, "config.yaml", text)}))
		require.NoError(t, settings.Apply(command), path)
	}
}
