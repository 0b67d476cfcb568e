package main

import (
	"errors"
	"io"
	"log/slog"
	"slices"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/shardkeeper/shardkeeper/internal/api/format"
	"github.com/shardkeeper/shardkeeper/internal/cli"
	"github.com/shardkeeper/shardkeeper/internal/cli/settings"
	"github.com/shardkeeper/shardkeeper/internal/kube"
	"github.com/shardkeeper/shardkeeper/internal/model/finding"
	"github.com/shardkeeper/shardkeeper/internal/policy"
	"github.com/shardkeeper/shardkeeper/internal/policy/podsecurity"
)

// addEngineFlags adds the flags that can change a verdict.
func addEngineFlags(flags *pflag.FlagSet, options *policy.Options) {
	*options = policy.DefaultOptions()
	settings.AddDuration(flags, &options.Timeout, "evaluation-timeout", options.Timeout, "time limit for one constraint on one object")
	flags.BoolVar(&options.AllowNetwork, "allow-network-builtins", false, "let templates call http.send and net.lookup_ip_addr")
	flags.BoolVar(&options.EnableExpansion, "enable-generator-resource-expansion", true, "obey ExpansionTemplates")
	flags.BoolVar(&options.EnableCEL, "enable-k8s-native-validation", true, "use a template's CEL in preference to its Rego")
	flags.BoolVar(&options.NoShortcuts, "no-shortcuts", false,
		"evaluate every whole object against the whole inventory: slow, and a check on the usual way")
	settings.AddChoice(flags, &options.CELFailurePolicy, "default-k8s-native-validation-failure-policy", "",
		"what a CEL error is, where the template does not say", "Fail", "Ignore")
}

// addPolicyFlags adds the flags that say what to audit against. A command adds any other path flags to the result.
func addPolicyFlags(cmd *cobra.Command, f *cli.Policies, usage string) *settings.PathFlags {
	flags := cmd.Flags()
	paths := settings.NewPathFlags(cmd)
	paths.Add(&f.Paths, "policies", "",
		"a file, a folder or - with Gatekeeper's policies, or admission policies and their bindings; repeat for several "+usage)
	flags.BoolVar(&f.Options.AdmissionPolicies, "admission-policies", true, "audit against ValidatingAdmissionPolicies too")
	settings.AddChoice(flags, &f.Options.PodSecurity, "pod-security", "",
		"audit against the Pod Security Standards that namespaces' labels name, and with a level against that one everywhere",
		podsecurity.Off, podsecurity.Labels, podsecurity.Baseline, podsecurity.Restricted)
	addEngineFlags(flags, &f.Options)
	addExternalDataFlags(flags, &f.Options)
	flags.StringVar(&f.Options.GatekeeperNamespace, "gatekeeper-namespace", "",
		"the namespace of Gatekeeper's Config (default: that of its webhook, or else "+policy.DefaultNamespace+")")
	flags.BoolVar(&f.Options.ExpandWorkloads, "expand-workloads", false,
		"also audit the Pod that each Deployment, Job or other built-in workload would create")
	settings.AddMetadataKey(flags, &f.Options.OwnerKey, "owner-key",
		"the label or annotation that names a finding's owner, on its object or else on its Namespace")
	flags.StringSliceVar(&f.Excluded, "exclude-kinds", nil, "kinds not to audit, as kubectl names them: secrets,events.events.k8s.io")
	return paths
}

// clusterFlags say how to reach the API server.
type clusterFlags struct{ kube.Config }

func addKubeconfigFlags(flags *pflag.FlagSet, config *kube.Config) {
	flags.StringVar(&config.Kubeconfig, "kubeconfig", "",
		"a kubeconfig `file` (default: $KUBECONFIG, ~/.kube/config, or the Pod's service account)")
	flags.StringVar(&config.Context, "context", "", "the kubeconfig context (default: the current one)")
}

func (f *clusterFlags) register(flags *pflag.FlagSet) {
	addKubeconfigFlags(flags, &f.Config)
	flags.Float32Var(&f.QPS, "kube-api-qps", 100, "lists and watches that this process may begin each second")
	flags.IntVar(&f.Burst, "kube-api-burst", 200, "lists and watches that it may begin at once")
}

func (f *clusterFlags) connect() (*kube.Client, error) {
	if f.QPS <= 0 || f.Burst <= 0 {
		return nil, errors.New("--kube-api-qps and --kube-api-burst must be above zero")
	}
	f.UserAgent = userAgent()
	return kube.Connect(f.Config)
}

func addOutputFlag(flags *pflag.FlagSet, value *string, moreFormats ...string) {
	settings.AddChoice(flags, value, "output", "o", "the output format", append([]string{cli.Table, format.JSONL}, moreFormats...)...)
}

func addFindingsOutputFlags(flags *pflag.FlagSet, output *cli.Output) {
	output.Version = version()
	addOutputFlag(flags, &output.Format, format.JSON, format.CSV, format.SARIF, format.JUnit)
	settings.AddChoice(flags, &output.GroupBy, "group-by", "", "fold findings that have this in common",
		cli.Ungrouped, format.ByConstraint, format.ByNamespace, format.ByWorkload, format.BySeverity, format.ByCategory, format.ByOwner)
	settings.AddChoice(flags, &output.SortBy, "sort-by", "", "the order of findings, or of groups", finding.Orders()...)
}

func addFailOnFlag(flags *pflag.FlagSet, value *string, usage string, moreLevels ...string) {
	levels := slices.Concat([]string{format.FailOnDeny}, moreLevels, []string{format.FailOnAny, format.FailOnNothing})
	settings.AddChoice(flags, value, "fail-on", "", usage, levels...)
}

func addFailOnSeverityFlag(flags *pflag.FlagSet, value *string) {
	settings.AddChoice(flags, value, "fail-on-severity", "",
		"the least severity that gives exit code 1; --fail-on then decides only for findings without one",
		append([]string{finding.None}, finding.Severities()...)...)
}

type logFlags struct{ level, format string }

func (f *logFlags) register(flags *pflag.FlagSet) {
	settings.AddLogLevel(flags, &f.level)
	settings.AddChoice(flags, &f.format, "log-format", "", "the format of log lines", "text", "json")
}

func (f *logFlags) logger(out io.Writer) *slog.Logger {
	var level slog.Level
	_ = level.UnmarshalText([]byte(f.level))
	if f.format == "json" {
		return slog.New(slog.NewJSONHandler(out, &slog.HandlerOptions{Level: level}))
	}
	return slog.New(slog.NewTextHandler(out, &slog.HandlerOptions{Level: level}))
}
