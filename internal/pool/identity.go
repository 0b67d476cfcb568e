package pool

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"sync"

	"github.com/shardkeeper/shardkeeper/internal/ledger"
)

// ErrOtherCluster means that the ledger belongs to another cluster than the caller's, or may do so.
var ErrOtherCluster = errors.New("the pool in this ledger audits another cluster")

// ClusterIdentity tells clusters apart.
type ClusterIdentity struct {
	// Cluster is the UID of kube-system, or empty if that may not be read.
	Cluster string `json:"cluster,omitempty"`
	// Endpoint is a digest of the API server's address and CA. It is compared only when a UID is missing,
	// since one cluster can have several addresses.
	Endpoint string `json:"endpoint,omitempty"`
}

// Check returns ErrOtherCluster unless a process whose cluster is own may use a ledger with this identity.
// A ledger that no leader has claimed yet has the zero identity, and anyone may use it.
func (i ClusterIdentity) Check(own ClusterIdentity) error {
	switch {
	case i == ClusterIdentity{}:
		return nil
	case i.Cluster != "" && own.Cluster != "":
		if i.Cluster == own.Cluster {
			return nil
		}
		return fmt.Errorf("%w; give each cluster its own --pool or --data-dir, and a rebuilt cluster a new one", ErrOtherCluster)
	case i.Endpoint == own.Endpoint:
		return nil
	}
	return fmt.Errorf("%w, or reaches it another way; give each cluster its own --pool, and add this rule to every role's ClusterRole: %s",
		ErrOtherCluster, `{apiGroups: [""], resources: ["namespaces"], resourceNames: ["kube-system"], verbs: ["get"]}`)
}

// ClusterGuard returns a guard that refuses another cluster's ledger, and any ledger while identify fails.
func ClusterGuard(identify func(context.Context) (ClusterIdentity, error)) ledger.Guard {
	var (
		mu       sync.Mutex
		revision string
		owner    ClusterIdentity
	)
	return func(ctx context.Context, plan ledger.Plan) error {
		own, err := identify(ctx)
		if err != nil {
			return fmt.Errorf("the ledger is not used until this process knows its cluster: %w", err)
		}
		if plan.Revision == "" {
			return nil
		}
		mu.Lock()
		defer mu.Unlock()
		if plan.Revision != revision {
			var stored ClusterIdentity
			if err := json.Unmarshal(plan.Body, &stored); err != nil {
				return fmt.Errorf("the ledger's plan cannot be read: %w", err)
			}
			revision, owner = plan.Revision, stored
		}
		return owner.Check(own)
	}
}
