package main

import (
	"errors"
	"fmt"
	"log/slog"
	"net/url"
	"slices"
	"strings"

	"github.com/spf13/pflag"

	"github.com/shardkeeper/shardkeeper/internal/api/auth"
	"github.com/shardkeeper/shardkeeper/internal/cli/settings"
	"github.com/shardkeeper/shardkeeper/internal/manifest"
	"github.com/shardkeeper/shardkeeper/internal/replication"
	"github.com/shardkeeper/shardkeeper/internal/replication/dynamic"
	"github.com/shardkeeper/shardkeeper/internal/replication/push"
)

// replicationFlags say what to replicate into OPAs. Most have the same names as in kube-mgmt.
type replicationFlags struct {
	namespaced, clusterScoped, ignored, namespaces []string
	path, file                                     string
	policies, data                                 bool
	policyLabel, dataLabel                         replication.Label
	opaConfig, entrypoint                          string
}

func (f *replicationFlags) register(to *pflag.FlagSet) {
	flags := pflag.NewFlagSet("", pflag.ContinueOnError)
	flags.StringSliceVar(&f.namespaced, "replicate", nil,
		"a namespaced resource to replicate, as [GROUP/]VERSION/RESOURCE; repeat for several")
	flags.StringSliceVar(&f.clusterScoped, "replicate-cluster", nil, "a cluster-scoped resource to replicate")
	flags.StringVar(&f.path, "replicate-path", "kubernetes", "where resources go in OPA, under data")
	flags.StringSliceVar(&f.ignored, "replicate-ignore-namespaces", nil, "namespaces whose objects are not replicated")
	flags.StringVar(&f.file, "replication-config", "", "a `file` with selectors and fields for resources, and named bundles")
	flags.StringSliceVar(&f.namespaces, "namespaces", nil, "namespaces whose ConfigMaps may be policies or data; * means all")
	flags.BoolVar(&f.policies, "enable-policies", true, "load policies from ConfigMaps")
	flags.StringVar(&f.policyLabel.Key, "policy-label", "openpolicyagent.org/policy", "the label of policy ConfigMaps")
	flags.StringVar(&f.policyLabel.Value, "policy-value", "rego", "its value")
	flags.BoolVar(&f.data, "enable-data", true, "load data from ConfigMaps")
	flags.StringVar(&f.dataLabel.Key, "data-label", "openpolicyagent.org/data", "the label of data ConfigMaps")
	flags.StringVar(&f.dataLabel.Value, "data-value", "opa", "its value")
	flags.StringVar(&f.opaConfig, "opa-config", "", "an OPA's configuration `file`; the resources that its bundles read are replicated")
	flags.StringVar(&f.entrypoint, "analysis-entrypoint", "main/main", "the rule where that analysis starts")
	settings.MarkContentFlags(flags)
	to.AddFlagSet(flags)
}

func (f *replicationFlags) given() bool {
	return len(f.namespaced)+len(f.clusterScoped)+len(f.namespaces) > 0 || f.file+f.opaConfig != ""
}

func (f *replicationFlags) parse(allowSecrets bool) (*replication.Settings, error) {
	s := &replication.Settings{
		Path:              strings.Split(strings.Trim(f.path, "/"), "/"),
		IgnoredNamespaces: settings.NonEmpty(f.ignored),
		Namespaces:        settings.NonEmpty(f.namespaces),
		AllowSecrets:      allowSecrets,
	}
	if f.policies {
		s.Policies = &f.policyLabel
	}
	if f.data {
		s.Data = &f.dataLabel
	}
	namespaced := settings.NonEmpty(f.namespaced)
	for i, text := range slices.Concat(namespaced, settings.NonEmpty(f.clusterScoped)) {
		resource, err := replication.ParseResource(text)
		resource.Flag = replication.NamespacedFlag
		if i >= len(namespaced) {
			resource.Flag = replication.ClusterFlag
		}
		if err != nil {
			return nil, fmt.Errorf("%s: %w", resource.Flag, err)
		}
		s.Add(resource)
	}
	if f.file != "" {
		text, err := manifest.ReadSmallFile(f.file)
		if err != nil {
			return nil, fmt.Errorf("--replication-config: %w", err)
		}
		if err := s.AddFile(f.file, text); err != nil {
			return nil, err
		}
	}
	return s, s.Validate(f.opaConfig != "")
}

// analyzer returns nil without dynamic replication.
func (f *replicationFlags) analyzer(s *replication.Settings, sidecar bool, log *slog.Logger) (*dynamic.Analyzer, error) {
	if f.opaConfig == "" {
		return nil, nil
	}
	text, err := manifest.ReadSmallFile(f.opaConfig)
	if err != nil {
		return nil, fmt.Errorf("--opa-config: %w", err)
	}
	var served []string
	for _, view := range s.AllViews() {
		if !sidecar {
			served = append(served, view.Name)
		}
	}
	analyzer, err := dynamic.New(f.opaConfig, text, f.entrypoint, s.Path, served, log)
	if sidecar && errors.Is(err, dynamic.ErrNoBundles) {
		log.Warn("--opa-config is ignored", "error", err)
		return nil, nil
	}
	return analyzer, err
}

// pushFlags say which OPAs to push to, and how.
type pushFlags struct {
	urls                                          []string
	service, token, tokenFile, caFile, serverName string
	insecure                                      bool
}

func (f *pushFlags) register(flags *pflag.FlagSet, urls ...string) {
	flags.StringSliceVar(&f.urls, "opa-url", urls, "an OPA to push to, such as http://localhost:8181/v1; repeat for several")
	flags.StringVar(&f.service, "opa-service", "", "push to every Pod behind this Service: [https://]NAMESPACE/NAME[:PORT]")
	flags.StringVar(&f.token, "opa-auth-token", "", "the bearer token for OPAs")
	flags.StringVar(&f.tokenFile, "opa-auth-token-file", "", "a `file` whose first line is that token")
	flags.StringVar(&f.caFile, "opa-ca-file", "", "a PEM `file` of authorities to trust for OPAs, besides the system's")
	flags.StringVar(&f.serverName, "opa-tls-server-name", "", "the name to expect in OPAs' certificates (default: the host in the URL)")
	flags.BoolVar(&f.insecure, "opa-allow-insecure", false, "do not verify OPAs' certificates")
}

func (f *pushFlags) given() bool { return len(settings.NonEmpty(f.urls)) > 0 || f.service != "" }

func (f *pushFlags) targets() (urls []*url.URL, service *push.Service, err error) {
	for _, text := range settings.NonEmpty(f.urls) {
		parsed, err := push.ParseURL(text)
		if err != nil {
			return nil, nil, err
		}
		urls = append(urls, parsed)
	}
	if f.service != "" {
		service, err = push.ParseService(f.service)
	}
	return urls, service, err
}

func (f *pushFlags) clientConfig() (a push.ClientConfig, err error) {
	switch {
	case f.token != "" && f.tokenFile != "":
		return a, errors.New("give --opa-auth-token or --opa-auth-token-file, not both")
	case f.insecure && f.caFile != "":
		return a, errors.New("give --opa-ca-file or --opa-allow-insecure, not both")
	}
	if a.TLS, err = auth.ClientTLS(f.caFile); err != nil {
		return a, fmt.Errorf("--opa-ca-file: %w", err)
	}
	a.TLS.ServerName = f.serverName
	a.TLS.InsecureSkipVerify = f.insecure
	a.Token = func() (string, error) { return strings.TrimSpace(f.token), nil }
	if f.tokenFile != "" {
		a.Token = auth.NewTokenFile(f.tokenFile).First
	}
	if _, err := a.Token(); err != nil {
		return a, fmt.Errorf("--opa-auth-token-file: %w", err)
	}
	return a, nil
}
