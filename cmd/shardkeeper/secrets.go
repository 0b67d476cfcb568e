package main

import (
	"github.com/spf13/cobra"

	"github.com/shardkeeper/shardkeeper/internal/cli/secrets"
)

func newGenerateSecretsCommand() *cobra.Command {
	var cluster clusterFlags
	var g secrets.Generator
	cmd := &cobra.Command{
		Use:   "generate-secrets",
		Short: "Fill the chart's empty Secrets",
		Long:  "Adds tokens, passwords and certificates to Secrets that lack them. The chart runs it in a Job. It replaces no value.",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			client, err := cluster.connect()
			if err != nil {
				return err
			}
			core, err := client.Core()
			if err != nil {
				return err
			}
			return g.Run(cmd.Context(), core, cmd.OutOrStdout())
		},
	}
	flags := cmd.Flags()
	cluster.register(flags)
	flags.StringVarP(&g.Namespace, "namespace", "n", "", "the namespace of the Secrets")
	flags.StringSliceVar(&g.RandomKeys, "random-key", nil, "SECRET=KEY: put a random value under that key")
	flags.StringSliceVar(&g.Certificates, "certificate", nil, "SECRET=SERVICE: add a certificate for that Service, with its key and CA")
	flags.StringSliceVar(&g.CAConfigMaps, "ca-configmap", nil, "SECRET=CONFIGMAP: copy the Secret's CA certificate into that ConfigMap")
	return cmd
}
