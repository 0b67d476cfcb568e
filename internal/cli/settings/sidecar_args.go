package settings

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/agnivade/levenshtein"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

const (
	// maxTypoEdits is the largest edit distance at which an unknown flag counts as a misspelling of a known one.
	maxTypoEdits = 2
	// contentAnnotation is the annotation that MarkContentFlags sets.
	contentAnnotation = "shardkeeper_content"
)

// MarkContentFlags marks flags that decide what an OPA holds. The sidecar refuses to start if one of them is misspelt.
func MarkContentFlags(flags *pflag.FlagSet) {
	flags.VisitAll(func(flag *pflag.Flag) { _ = flags.SetAnnotation(flag.Name, contentAnnotation, []string{"true"}) })
}

// sidecarArgs translates the arguments of a sidecar. kube-mgmt ignores arguments that it does not know, so working
// manifests contain them.
type sidecarArgs struct {
	root           *cobra.Command
	kept, warnings []string
	errs           []error
	// The values of --namespaces, and of kube-mgmt's --policies and --require-policy-label.
	namespaces, policies []string
	requiresLabel        bool
}

// translateSidecarArgs translates kube-mgmt's old flags, and drops harmless unknown ones with a warning. It makes root fail
// if dropping an argument could leave an OPA without policies or data. It does not change the arguments of a subcommand.
func translateSidecarArgs(root *cobra.Command, args []string) (kept, warnings []string) {
	if found, _, _ := root.Find(args); found != root || !root.Runnable() || len(args) == 0 || !strings.HasPrefix(args[0], "-") {
		return args, nil
	}
	root.InitDefaultHelpFlag()
	root.InitDefaultVersionFlag()
	// kept must not be nil, or cobra would use os.Args instead.
	a := &sidecarArgs{root: root, kept: []string{}}
	for i := 0; i < len(args); {
		i += a.take(i+1, args[i:])
	}
	a.translatePolicies()
	if err := errors.Join(a.errs...); err != nil {
		root.Args = func(*cobra.Command, []string) error { return err }
	}
	return a.kept, a.warnings
}

// take handles args[0] and its value, and returns how many arguments that was. position is for messages.
func (a *sidecarArgs) take(position int, args []string) (used int) {
	given, value, hasValue := strings.Cut(args[0], "=")
	name := strings.TrimLeft(given, "-")
	flag := a.root.Flags().Lookup(name)
	if len(given) == 2 && given[0] == '-' {
		flag = a.root.Flags().ShorthandLookup(given[1:])
	} else if !strings.HasPrefix(given, "--") {
		flag = nil
	}
	used = 1
	valueFollows := !hasValue && len(args) > 1
	switch {
	case flag != nil:
		if valueFollows && flag.NoOptDefVal == "" {
			used, value = 2, args[1]
		}
		a.kept = append(a.kept, args[:used]...)
		if name == "namespaces" {
			a.namespaces = append(a.namespaces, NonEmpty(strings.Split(value, ","))...)
		}
	case slices.Contains([]string{"", "true", "false"}, args[0]):
		a.warn("argument %d is ignored, since it is no flag; a flag that is true or false takes its value after =", position)
	case !strings.HasPrefix(given, "-"):
		a.refuse("argument %d is no flag; repeat a flag for each of its values", position)
	case strings.ContainsAny(given, " \t"):
		a.refuse("argument %d holds a space; write --FLAG=VALUE", position)
	default:
		if valueFollows && !strings.HasPrefix(args[1], "-") {
			used, value = 2, args[1]
		}
		a.takeUnknown(given, name, value)
	}
	return used
}

func (a *sidecarArgs) takeUnknown(given, name, value string) {
	enabled, _ := strconv.ParseBool(cmp.Or(value, "true"))
	advice := cmp.Or(adviceOnRemoved(name, value), "the nearest known one is --"+nearest(name, flagNames(a.root)))
	switch {
	case name == "policies":
		a.policies = append(a.policies, NonEmpty(strings.Split(value, ","))...)
	case name == "require-policy-label" && enabled:
		a.requiresLabel = true
	case name == "enable-policy" && enabled:
		a.warn("the flag %s is ignored: %s", given, advice)
	case slices.Contains([]string{"require-policy-label", "enable-policy", "opa", "data-root", "namespace", "cluster"}, name),
		resemblesContentFlag(a.root, name):
		a.refuse("the flag %s is not supported: %s", given, advice)
	default:
		a.warn("the flag %s is ignored: %s", given, advice)
	}
}

// resemblesContentFlag reports whether an unknown name is close to that of a flag which decides what an OPA holds.
func resemblesContentFlag(root *cobra.Command, name string) bool {
	known := []string{"policies", configFlag}
	root.Flags().VisitAll(func(flag *pflag.Flag) {
		if flag.Annotations[contentAnnotation] != nil {
			known = append(known, flag.Name)
		}
	})
	return (strings.HasPrefix(name, "replicate") && name != "replicate-resync") ||
		slices.ContainsFunc(known, func(flag string) bool { return levenshtein.ComputeDistance(name, flag) <= maxTypoEdits })
}

// translatePolicies handles the flags that selected ConfigMaps before kube-mgmt 6. It refuses those that have no exact equivalent.
func (a *sidecarArgs) translatePolicies() {
	policies := strings.Join(a.policies, ",")
	unlisted := func(name string) bool {
		return !slices.Contains(a.namespaces, name) && !slices.Contains(a.namespaces, "*")
	}
	switch {
	case len(a.namespaces) > 0 && slices.ContainsFunc(a.policies, unlisted):
		a.refuse("--policies and --namespaces name different namespaces; list them all in --namespaces, and remove --policies")
	case len(a.namespaces) > 0:
		if policies != "" {
			a.warn("the flag --policies is ignored: %s", adviceOnRemoved("policies", policies))
		}
		if a.requiresLabel {
			a.warn("the flag --require-policy-label is ignored: %s", adviceOnRemoved("require-policy-label", ""))
		}
	case policies != "" && a.requiresLabel:
		a.kept = append(a.kept, "--namespaces="+policies)
	case policies != "":
		a.refuse("--policies without --require-policy-label loads unlabelled ConfigMaps, which is not supported: "+
			"label each policy ConfigMap openpolicyagent.org/policy=rego, and write --namespaces=%s", policies)
	case a.requiresLabel:
		a.refuse("--require-policy-label relies on kube-mgmt's old default namespaces: " +
			"replace it with --namespaces=opa, or those that you use")
	}
}

func (a *sidecarArgs) warn(format string, args ...any) {
	a.warnings = append(a.warnings, fmt.Sprintf(format, args...))
}

func (a *sidecarArgs) refuse(format string, args ...any) {
	a.errs = append(a.errs, fmt.Errorf(format, args...))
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
	case "pod-name", "pod-namespace", "register-admission-controller", "initialize", "initialize-cluster", "initialize-path",
		"initializer-suffix", "admission-controller-name", "admission-controller-ca-cert-file",
		"admission-controller-service-name", "admission-controller-service-namespace":
		return "remove it; kube-mgmt has dropped it with no successor"
	}
	return ""
}
