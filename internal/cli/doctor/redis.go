package doctor

import (
	"context"
	"fmt"
	"strings"

	"k8s.io/apimachinery/pkg/util/version"
)

const (
	// oldestRedis is the first major version whose scripts may read the clock and then write.
	oldestRedis = 5
	// nearlyFull is the fraction of maxmemory above which doctor warns.
	nearlyFull = 0.8
)

func (e *checker) checkRedis(ctx context.Context) {
	const subject = "Redis"
	if e.Ledger == nil {
		e.ok("ledger", "with no --redis-url it is embedded, which suits shardkeeper run alone")
		return
	}
	ctx, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	server, describeErr := e.Ledger.ServerInfo(ctx)
	if release, err := version.ParseGeneric(server.Version); err == nil && release.Major() < oldestRedis {
		e.report(Result{Fault, subject, "its version is " + server.Version, fmt.Sprintf("use Redis %d or later, or Valkey", oldestRedis)})
		return
	}
	if err := e.Ledger.Probe(ctx); err != nil {
		e.report(Result{Fault, subject, err.Error(),
			"check that --redis-url names a master, and --redis-password-file and --redis-ca-file; " +
				"a Service's name resolves only in the cluster"})
		return
	}
	switch limited := server.MaxBytes > 0; {
	case describeErr != nil || server.MemoryPolicy == "":
		e.report(Result{Unchecked, subject, "it works, but does not tell its version and maxmemory-policy", "allow the user +info"})
	case limited && strings.HasPrefix(server.MemoryPolicy, "allkeys-"):
		e.report(Result{Fault, subject, "its maxmemory-policy is " + server.MemoryPolicy + ", so findings may vanish unseen",
			"set maxmemory-policy to noeviction"})
	case limited && float64(server.UsedBytes) > nearlyFull*float64(server.MaxBytes):
		e.report(Result{Warning, subject, fmt.Sprintf("it uses %d%% of its maxmemory", 100*server.UsedBytes/server.MaxBytes),
			"raise maxmemory"})
	default:
		e.ok(subject, "%s %s runs our scripts, and evicts none of our keys", server.Product, server.Version)
	}
}
