package doctor

import (
	"context"
	"slices"

	"github.com/shardkeeper/shardkeeper/internal/policy"
)

// checkProviders sends each Provider a request without keys, if some constraint calls external_data.
func (e *checker) checkProviders(ctx context.Context, set *policy.Set) {
	usable := set.Usable()
	caller := slices.IndexFunc(usable, func(c *policy.Constraint) bool { return c.Needs.ExternalData })
	if caller < 0 {
		return
	}
	names := set.Providers().Names()
	if len(names) == 0 {
		e.report(Result{Fault, usable[caller].String(), "it calls external_data, and no valid Provider is among the policies",
			"add the Provider that it names, to the cluster or with --policies"})
	}
	for _, result := range checkConcurrently(names, func(name string) Result {
		ctx, cancel := context.WithTimeout(ctx, checkTimeout)
		defer cancel()
		if err := set.Providers().Check(ctx, name); err != nil {
			return Result{Fault, "Provider/" + name, err.Error(),
				"check its spec.url and spec.caBundle, --cert-dir, and that network policies let workers and this process connect to it"}
		}
		return Result{Outcome: OK, Subject: "Provider/" + name, Message: "it answers over TLS"}
	}) {
		e.report(result)
	}
}
