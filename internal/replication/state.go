package replication

import (
	"context"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/shardkeeper/shardkeeper/internal/model/finding"
	"github.com/shardkeeper/shardkeeper/internal/model/object"
	"github.com/shardkeeper/shardkeeper/internal/pool"
)

// State is what OPAs should hold at one moment. It must not be changed.
type State struct {
	// Views is keyed by View.Name. A view that has not changed has the same pointer as in the previous State.
	Views map[string]*Content
	// BehindLedger means that this process is behind the ledger, so another may have given an OPA something newer.
	BehindLedger bool
	// ConfigMaps holds the policy and data ConfigMaps, in order.
	ConfigMaps []*ConfigMap
	Problems   []finding.Problem
	Superseded *SupersededSignal

	// lastGood holds the texts to save in the ledger, by lastGoodName.
	lastGood map[string]string
}

// StateReader is what pushers and the bundle server need of a Store.
type StateReader interface {
	Current() *State
	Refresh(ctx context.Context) (*State, error)
}

// SupersededSignal tells when a State has been replaced. Keeping it does not keep the State in memory.
type SupersededSignal struct {
	done chan struct{}
	at   time.Time
}

// Done is closed once there is a newer State.
func (s *SupersededSignal) Done() <-chan struct{} { return s.done }

// Age is how long there has been a newer State, or zero.
func (s *SupersededSignal) Age(now time.Time) time.Duration {
	select {
	case <-s.done:
		return now.Sub(s.at)
	default:
		return 0
	}
}

// Content is what one View holds.
type Content struct {
	// Documents is keyed by Document.ID.
	Documents map[string]*Document
	// Policies is nil for a View without policies.
	Policies *PolicySet
	// Unsynced holds the IDs of the sources that have never been read in full.
	Unsynced []string
	// Unserved holds the IDs of optional sources that the cluster does not serve. An OPA is ready
	// without them, but keeps what it has of them.
	Unserved []string
	// Unresolved means that the list of sources may itself be incomplete.
	Unresolved bool
	// BrokenKeys holds the data keys that have no usable value. An OPA keeps the value that it has.
	BrokenKeys []DataKey
	// Excluded says, by policy ID, why a policy cannot be in the View's bundle.
	Excluded map[string]string
}

// Complete reports whether every source has been read.
func (c *Content) Complete() bool { return !c.Unresolved && len(c.Unsynced) == 0 }

// KnownAbsent reports whether something that the Content lacks has been deleted, as opposed to not read yet.
// id is a Document's ID or a PolicySourceID.
func (c *Content) KnownAbsent(id string) bool {
	covers := func(sourceID string) bool { return strings.HasPrefix(id, sourceID) }
	return !c.Unresolved && !slices.ContainsFunc(c.Unsynced, covers) && !slices.ContainsFunc(c.Unserved, covers)
}

func (c *Content) equal(other *Content) bool {
	return other != nil && c.Policies == other.Policies && c.Unresolved == other.Unresolved &&
		slices.Equal(c.Unsynced, other.Unsynced) && slices.Equal(c.Unserved, other.Unserved) &&
		slices.Equal(c.BrokenKeys, other.BrokenKeys) && maps.Equal(c.Documents, other.Documents)
}

// Document is a path under data that we own in an OPA, with its value: a replicated resource, or a data ConfigMap.
type Document struct {
	ID   string
	Path []string
	*Tree
}

func newDocument(role pool.Role, path []string, tree *Tree) *Document {
	return &Document{ID: pool.PathID(role, path...), Path: path, Tree: tree}
}

// IsResource reports whether the ID of a Document or a source is that of a replicated resource.
func IsResource(id string) bool { return strings.HasPrefix(id, pool.PathID(pool.RoleObjects)) }

// PolicySourceID turns a policy's ID into one that starts with the ID of its source.
func PolicySourceID(id string) string { return pool.PathID(pool.RolePolicies, id) }

// DataKey is one key of a data ConfigMap.
type DataKey struct{ Namespace, ConfigMap, Key string }

func (k DataKey) String() string { return k.Namespace + "/" + k.ConfigMap + "/" + k.Key }

// Path is the key's path under data.
func (k DataKey) Path() []string { return []string{k.Namespace, k.ConfigMap, k.Key} }

// DocumentID is the ID of the Document of the key's ConfigMap.
func (k DataKey) DocumentID() string { return pool.PathID(pool.RoleData, k.Namespace, k.ConfigMap) }

// AddTo returns a copy of the ConfigMap's Document with a value for the key. doc may be nil.
func (k DataKey) AddTo(doc *Document, value []byte) *Document {
	tree := new(Tree)
	if doc != nil {
		tree = doc.Tree
	}
	tree = tree.With([]object.Raw{object.NewRaw(object.Key{Name: k.Key}, value)})
	return newDocument(pool.RoleData, []string{k.Namespace, k.ConfigMap}, tree)
}
