package main

import (
	"cmp"
	"fmt"
	"os"
	"runtime/debug"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

const (
	defaultOPA       = "http://localhost:8181/v1"
	sidecarGCPercent = 40
)

// asSidecar makes the root command do what kube-mgmt does, with its flags.
func asSidecar(root *cobra.Command) {
	r := &roles{coordinates: true, works: true, sidecar: true}
	// These keep their defaults.
	unexposed := pflag.NewFlagSet("", pflag.ContinueOnError)
	r.cluster.register(unexposed)
	r.registerPlanning(unexposed)
	r.publishing.register(unexposed)

	flags := root.Flags()
	flags.StringVar(&r.cluster.Kubeconfig, "kubeconfig", "", "a kubeconfig `file` (default: the Pod's service account)")
	r.cluster.OnlyInCluster = true
	r.log.register(flags)
	r.replication.register(flags)
	r.push.register(flags, defaultOPA)
	r.serving.registerHealth(flags)
	root.RunE = func(cmd *cobra.Command, _ []string) error {
		if flags.NFlag() == 0 && r.cluster.Kubeconfig == "" && os.Getenv("KUBERNETES_SERVICE_HOST") == "" {
			return cmd.Help()
		}
		if r.push.service != "" && slices.Equal(r.push.urls, []string{defaultOPA}) {
			r.push.urls = nil
		}
		// A sidecar's heap is mostly encoded objects, which cost next to nothing to collect around.
		if os.Getenv("GOGC") == "" {
			debug.SetGCPercent(sidecarGCPercent)
		}
		return r.run(cmd)
	}
}

// withoutUnknown drops the arguments of a sidecar that mean nothing, with a warning for
// each. kube-mgmt ignores them, so they are in manifests that work.
func withoutUnknown(root *cobra.Command, args []string) (kept, warnings []string) {
	if found, _, _ := root.Find(args); found != root || len(args) == 0 || !strings.HasPrefix(args[0], "-") {
		return args, nil
	}
	root.InitDefaultHelpFlag()
	root.InitDefaultVersionFlag()
	for i := 0; i < len(args); i++ {
		given, value, hasValue := strings.Cut(args[i], "=")
		name := strings.TrimLeft(given, "-")
		flag := root.Flags().Lookup(name)
		if len(given) == 2 && given[0] == '-' {
			flag = root.Flags().ShorthandLookup(given[1:])
		} else if !strings.HasPrefix(given, "--") {
			flag = nil
		}
		valueFollows := !hasValue && i+1 < len(args)
		switch {
		case flag != nil:
			if kept = append(kept, args[i]); valueFollows && flag.NoOptDefVal == "" {
				i++
				kept = append(kept, args[i])
			}
		case !strings.HasPrefix(given, "-"):
			warnings = append(warnings, fmt.Sprintf("argument %d is ignored, since it is no flag; a flag that is true or false takes its value after =", i+1))
		default:
			if valueFollows && !strings.HasPrefix(args[i+1], "-") {
				i++
				value = args[i]
			}
			advice := cmp.Or(adviceOnRemoved(name, value), "the nearest known one is --"+nearest(name, flagNames(root)))
			warnings = append(warnings, fmt.Sprintf("the flag %s is ignored: %s", given, advice))
		}
	}
	// With no arguments at all, cobra would read the process's.
	return append([]string{}, kept...), warnings
}

// adviceOnRemoved says what to write for a flag that kube-mgmt once had.
func adviceOnRemoved(name, value string) string {
	switch name {
	case "policies":
		return "write --namespaces=" + cmp.Or(value, "NAMESPACE") + " instead"
	case "require-policy-label":
		return "remove it; the label is always required, so give each policy ConfigMap openpolicyagent.org/policy=rego"
	case "enable-policy":
		return "write --enable-policies instead"
	case "opa":
		return "write --opa-url instead"
	case "data-root":
		return "write --replicate-path instead"
	case "namespace":
		return "write --replicate for a resource, or --namespaces for ConfigMaps"
	case "cluster":
		return "write --replicate-cluster instead"
	case "replicate-resync":
		return "remove it; changes arrive by watch, and a restarted OPA is noticed"
	case "pod-name", "pod-namespace", "register-admission-controller", "initialize", "initialize-cluster", "initialize-path", "initializer-suffix",
		"admission-controller-name", "admission-controller-ca-cert-file", "admission-controller-service-name", "admission-controller-service-namespace":
		return "remove it; kube-mgmt has dropped it with no successor"
	}
	return ""
}
