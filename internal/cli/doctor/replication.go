package doctor

import (
	"context"
	"errors"
	"net/url"
	"slices"

	"github.com/shardkeeper/shardkeeper/internal/kube"
	"github.com/shardkeeper/shardkeeper/internal/model/object"
	"github.com/shardkeeper/shardkeeper/internal/pool"
	"github.com/shardkeeper/shardkeeper/internal/replication"
	"github.com/shardkeeper/shardkeeper/internal/replication/push"
)

func (e *checker) checkReplication(ctx context.Context) {
	if e.Replication == nil {
		return
	}
	replication, streams, problems := e.Replication(e.catalog)
	e.sources, e.streams = replication.Sources, streams
	const fix = "correct --replicate, --replicate-cluster or --replication-config"
	e.addProblems(problems, fix, fix)
	if replication.Unresolved {
		e.report(Result{Warning, "--opa-config", "the resources that its bundles read are known only to a running pool",
			"give --server once the pool runs"})
	}
	e.checkConfigMaps(ctx)
}

// configMapStream returns nil for a source that has replicated objects, and not policy or data ConfigMaps.
func (e *checker) configMapStream(source pool.Source) *pool.Stream {
	if source.Role == pool.RoleObjects {
		return nil
	}
	return (&pool.Plan{Streams: e.streams}).Stream(source.Stream)
}

func (e *checker) checkConfigMaps(ctx context.Context) {
	const subject = "ConfigMaps"
	found := map[string][]object.Raw{}
	count := 0
	for _, source := range e.sources {
		stream := e.configMapStream(source)
		if stream == nil {
			continue
		}
		found[source.ID()] = nil
		err := e.Cluster.List(ctx, kube.Select(stream.Resource, stream.Selection), func(page []object.Raw) error {
			found[source.ID()] = append(found[source.ID()], page...)
			count += len(page)
			return nil
		})
		if err != nil {
			e.report(Result{Unchecked, subject, "whether their policies and data load: " + err.Error(),
				"run doctor as someone who may list them"})
			return
		}
	}
	ctx, cancel := context.WithTimeout(ctx, 10*checkTimeout)
	defer cancel()
	problems, err := replication.CheckConfigMaps(ctx, e.sources, found)
	switch {
	case len(found) == 0:
	case err != nil:
		e.report(Result{Unchecked, subject, err.Error(), "correct that ConfigMap"})
	case count == 0:
		e.report(Result{Warning, subject, "none in --namespaces is labelled as policy or data",
			"check --namespaces, --policy-label and --data-label against them"})
	case len(problems) == 0:
		e.ok(subject, "that hold policies or data, and load: %d", count)
	}
	for _, problem := range problems {
		e.reported[problem] = true
		e.report(Result{Fault, problem.Subject.String(), problem.Message, "correct that key of the ConfigMap"})
	}
}

func (e *checker) checkOPAs(ctx context.Context, reachable bool) {
	targets := e.OPAs
	if e.OPAService != nil && reachable {
		found, err := e.OPAService.Find(ctx, e.Cluster)
		targets = slices.Concat(targets, found)
		if err != nil {
			e.report(Result{Fault, "Service " + e.OPAService.Key.String(), err.Error(),
				"check --opa-service against kubectl get endpointslices"})
		}
	}
	var probe push.Probe
	for _, source := range e.sources {
		probe.Policies = probe.Policies || source.Role == pool.RolePolicies
		if source.Role == pool.RoleObjects {
			probe.Paths = append(probe.Paths, source.Path)
		}
	}
	for _, result := range checkConcurrently(targets, func(target *url.URL) Result {
		subject := "OPA " + (&url.URL{Scheme: target.Scheme, Host: target.Host, Path: target.Path}).String()
		switch err := probe.Run(ctx, target, e.OPAClient); {
		case errors.Is(err, push.ErrOwnedByBundle):
			return Result{Fault, subject, err.Error(), "give that bundle roots that leave the place out, or feed this OPA by bundle"}
		case err != nil:
			return Result{Fault, subject, err.Error(),
				"check its address, --opa-auth-token-file and --opa-ca-file; a Pod's address answers only in the cluster"}
		}
		return Result{Outcome: OK, Subject: subject, Message: "it takes our writes"}
	}) {
		e.report(result)
	}
}
