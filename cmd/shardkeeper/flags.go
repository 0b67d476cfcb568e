package main

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/shardkeeper/shardkeeper/internal/api/auth"
	"github.com/shardkeeper/shardkeeper/internal/kube"
	"github.com/shardkeeper/shardkeeper/internal/ledger"
	"github.com/shardkeeper/shardkeeper/internal/manifest"
	"github.com/shardkeeper/shardkeeper/internal/policy"
)

// addEngineFlags registers the settings that can change a verdict.
func addEngineFlags(flags *pflag.FlagSet, options *policy.Options) {
	*options = policy.DefaultOptions()
	addPeriod(flags, &options.Timeout, "evaluation-timeout", options.Timeout, "time limit for one constraint on one object")
	flags.BoolVar(&options.AllowNetwork, "allow-network-builtins", false, "let templates call http.send and net.lookup_ip_addr")
	flags.BoolVar(&options.EnableExpansion, "enable-generator-resource-expansion", true, "obey ExpansionTemplates")
	flags.BoolVar(&options.EnableCEL, "enable-k8s-native-validation", true, "use a template's CEL in preference to its Rego")
	flags.BoolVar(&options.NoShortcuts, "no-shortcuts", false, "evaluate every whole object against the whole inventory: slow, and a check on the usual way")
	addChoice(flags, &options.CELFailurePolicy, "default-k8s-native-validation-failure-policy", "",
		"what a CEL error is, where the template does not say", "Fail", "Ignore")
}

// policyFlags say what to audit against.
type policyFlags struct {
	paths    pathList
	options  policy.Options
	excluded []string
}

func (f *policyFlags) register(cmd *cobra.Command, usage string) {
	flags := cmd.Flags()
	f.paths = pathList{flags: flags, last: &pathCursor{}}
	cmd.Args = func(_ *cobra.Command, args []string) error { return f.paths.last.finish(args) }
	flags.Var(&f.paths, "policies", "a file, a folder or - with templates, constraints, Config and SyncSets; repeat for several "+usage)
	addEngineFlags(flags, &f.options)
	flags.StringVar(&f.options.GatekeeperNamespace, "gatekeeper-namespace", "",
		"the namespace of Gatekeeper's Config (default: that of its webhook, or else "+policy.DefaultNamespace+")")
	flags.BoolVar(&f.options.ExpandWorkloads, "expand-workloads", false, "also audit the Pod that each Deployment, Job or other built-in workload would create")
	flags.StringSliceVar(&f.excluded, "exclude-kinds", nil, "kinds not to audit, as kubectl names them: secrets,events.events.k8s.io")
}

// clusterFlags say how to reach the API server.
type clusterFlags struct{ kube.Config }

func (f *clusterFlags) register(flags *pflag.FlagSet) {
	flags.StringVar(&f.Kubeconfig, "kubeconfig", "", "a kubeconfig `file` (default: $KUBECONFIG, ~/.kube/config, or the Pod's service account)")
	flags.StringVar(&f.Context, "context", "", "the kubeconfig context (default: the current one)")
	flags.Float32Var(&f.QPS, "kube-api-qps", 100, "lists and watches that this process may begin each second")
	flags.IntVar(&f.Burst, "kube-api-burst", 200, "lists and watches that it may begin at once")
}

func (f *clusterFlags) connect() (*kube.Client, error) {
	if f.QPS <= 0 || f.Burst <= 0 {
		return nil, errors.New("--kube-api-qps and --kube-api-burst must be above zero")
	}
	f.UserAgent = "shardkeeper/" + version()
	return kube.Connect(f.Config)
}

// redisFlags say how to reach the ledger.
type redisFlags struct {
	ledger.Options
	passwordFile, caFile, certFile, keyFile string
}

func (f *redisFlags) register(flags *pflag.FlagSet, usage string) {
	flags.StringVar(&f.URL, "redis-url", "", "redis://HOST:PORT, or rediss:// for TLS; for Sentinel add ?master_name=NAME "+usage)
	flags.StringVar(&f.passwordFile, "redis-password-file", "", "a `file` with the Redis password, to keep it out of the URL")
	flags.StringVar(&f.caFile, "redis-ca-file", "", "a PEM `file` of authorities to trust for Redis (default: the system's)")
	flags.StringVar(&f.certFile, "redis-cert-file", "", "a PEM `file` with a client certificate for Redis")
	flags.StringVar(&f.keyFile, "redis-key-file", "", "a PEM `file` with its key")
	flags.StringVar(&f.Pool, "pool", ledger.DefaultPool, "a name that keeps this cluster's keys apart from others' in one Redis")
}

func (f *redisFlags) open() (*ledger.Ledger, error) {
	if f.passwordFile != "" {
		password, err := manifest.ReadSmallFile(f.passwordFile)
		if err != nil {
			return nil, fmt.Errorf("--redis-password-file: %w", err)
		}
		if f.Password = string(bytes.TrimRight(password, "\r\n")); f.Password == "" {
			return nil, fmt.Errorf("--redis-password-file: %s is empty", f.passwordFile)
		}
	}
	if f.caFile+f.certFile+f.keyFile != "" {
		f.TLS = &tls.Config{MinVersion: tls.VersionTLS12}
	}
	if f.caFile != "" {
		f.TLS.RootCAs = x509.NewCertPool()
		if err := addAuthorities(f.TLS.RootCAs, f.caFile); err != nil {
			return nil, fmt.Errorf("--redis-ca-file: %w", err)
		}
	}
	if f.certFile+f.keyFile != "" {
		pair, err := auth.LoadKeyPair(f.certFile, f.keyFile)
		if err != nil {
			return nil, fmt.Errorf("--redis-cert-file and --redis-key-file: %w", err)
		}
		f.TLS.Certificates = []tls.Certificate{pair}
	}
	return ledger.Open(f.Options)
}

func addAuthorities(pool *x509.CertPool, path string) error {
	authorities, err := manifest.ReadSmallFile(path)
	if err == nil && !pool.AppendCertsFromPEM(authorities) {
		err = fmt.Errorf("%s holds no PEM certificate", path)
	}
	return err
}

// clientTLS trusts the system's authorities, and those in a file if one is named.
func clientTLS(caFile string) (*tls.Config, error) {
	config := &tls.Config{MinVersion: tls.VersionTLS12}
	if caFile == "" {
		return config, nil
	}
	if config.RootCAs, _ = x509.SystemCertPool(); config.RootCAs == nil {
		config.RootCAs = x509.NewCertPool()
	}
	return config, addAuthorities(config.RootCAs, caFile)
}
