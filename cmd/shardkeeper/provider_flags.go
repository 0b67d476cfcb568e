package main

import (
	"fmt"

	"github.com/spf13/pflag"

	"github.com/shardkeeper/shardkeeper/internal/cli/settings"
	"github.com/shardkeeper/shardkeeper/internal/policy"
	"github.com/shardkeeper/shardkeeper/internal/policy/externaldata"
)

// addExternalDataFlags adds the settings that reach workers with the policies.
func addExternalDataFlags(flags *pflag.FlagSet, options *policy.Options) {
	flags.BoolVar(&options.EnableExternalData, "enable-external-data", options.EnableExternalData,
		"let templates call the Providers among the policies, with external_data")
	settings.AddDurationOrZero(flags, &options.ExternalDataTTL, "external-data-provider-response-cache-ttl", options.ExternalDataTTL,
		"how long a provider's answer is reused; with 0, verdicts are renewed every --audit-interval")
}

// providerFlags say how this process connects to external data providers.
type providerFlags struct{ certDir string }

func (f *providerFlags) register(flags *pflag.FlagSet) {
	flags.StringVar(&f.certDir, "cert-dir", "",
		"a `folder` with tls.crt and tls.key, the client certificate for external data providers; it is reloaded when it changes")
}

// enable lets the compiler's constraints call providers.
func (f *providerFlags) enable(compiler *policy.Compiler) (err error) {
	if compiler.Providers, err = externaldata.NewClient(f.certDir); err != nil {
		return fmt.Errorf("--cert-dir: %w", err)
	}
	return nil
}
