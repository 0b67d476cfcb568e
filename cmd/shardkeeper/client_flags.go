package main

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/spf13/pflag"

	"github.com/shardkeeper/shardkeeper/internal/api/client"
	"github.com/shardkeeper/shardkeeper/internal/cli/route"
	"github.com/shardkeeper/shardkeeper/internal/cli/settings"
	"github.com/shardkeeper/shardkeeper/internal/kube"
)

const defaultServer = "http://" + client.DefaultAddress

// clientFlags say how to reach a running pool.
type clientFlags struct {
	flags        *pflag.FlagSet
	client       *client.Client
	useKubeToken bool
}

// addClientFlags must come after clusterFlags.register, in a command that has both. defaultAddress is empty for a command that
// asks a pool only if it is given one.
func addClientFlags(flags *pflag.FlagSet, c *client.Client, defaultAddress string) {
	f := &clientFlags{flags: flags, client: c}
	c.FindRoute = f.findRoute
	serverUsage := "the `URL` of a coordinator, or of run"
	serviceUsage := "a pool's `Service`, to reach through the API server with the kubeconfig's credentials: NAMESPACE/NAME, " +
		"or " + route.Auto + " for the one that the cluster publishes"
	if defaultAddress != "" {
		serverUsage += " (default: " + defaultAddress + ", unless --service applies)"
		serviceUsage += " (default: " + route.Auto + " under kubectl, or with --kubeconfig or --context)"
	}
	flags.StringVar(&c.Address, "server", "", serverUsage)
	flags.StringVar(&c.Service, "service", "", serviceUsage)
	flags.StringVar(&c.TokenFile, "token-file", "", "a `file` with a bearer token for the pool")
	flags.BoolVar(&f.useKubeToken, "use-kube-token", false, "send the kubeconfig's token to --server, which can then act as you")
	flags.StringVar(&c.CAFile, "ca-file", "", "a PEM `file` of authorities to trust for --server, besides the system's")
	settings.AddDuration(flags, &c.Timeout, "request-timeout", 30*time.Second, "time limit for one request")
	if flags.Lookup("kubeconfig") == nil {
		addKubeconfigFlags(flags, &kube.Config{})
	}
}

func (f *clientFlags) findRoute(ctx context.Context) (client.Route, error) {
	c := f.client
	throughCluster, err := f.throughCluster()
	switch {
	case err != nil:
		return client.Route{}, err
	case throughCluster && f.flags.Changed("ca-file"):
		return client.Route{}, errors.New("--ca-file needs --server: a Service is reached through the API server, with the kubeconfig's CA")
	case !throughCluster && !f.useKubeToken:
		return client.Route{}, nil
	case !throughCluster && c.Address == "":
		return client.Route{}, errors.New("--use-kube-token needs --server")
	case f.useKubeToken && c.TokenFile != "":
		return client.Route{}, errors.New("give --use-kube-token or --token-file, not both")
	}
	cluster, err := kube.Connect(kube.Config{
		Kubeconfig: f.flags.Lookup("kubeconfig").Value.String(), Context: f.flags.Lookup("context").Value.String(), UserAgent: userAgent(),
	})
	switch {
	case err != nil:
		return client.Route{}, err
	case throughCluster:
		return route.ToService(ctx, cluster, cmp.Or(c.Service, route.Auto))
	}
	return route.WithKubeToken(cluster), nil
}

// throughCluster reports whether the pool is at a Service, and not at an address. One is never tried when the other fails,
// since another pool's answer could pass for this one's.
func (f *clientFlags) throughCluster() (bool, error) {
	c, onCommandLine := f.client, f.flags.Changed
	switch {
	case c.Address != "" && c.Service != "" && onCommandLine("server") == onCommandLine("service"):
		return false, errors.New("give --server or --service, not both")
	case c.Address != "" && c.Service != "":
		return onCommandLine("service"), nil
	case c.IsSet():
		return c.Service != "", nil
	}
	// A kubeconfig in a variable or a config file does not count. It may be meant for the run command that this one is to ask.
	_, isPlugin := f.flags.Lookup("service").Annotations[pluginAnnotation]
	return isPlugin || onCommandLine("kubeconfig") || onCommandLine("context"), nil
}
