package pool

import (
	"encoding/json"
	"time"

	"github.com/shardkeeper/shardkeeper/internal/ledger"
	"github.com/shardkeeper/shardkeeper/internal/manifest"
	"github.com/shardkeeper/shardkeeper/internal/model/fieldmask"
	"github.com/shardkeeper/shardkeeper/internal/model/finding"
	"github.com/shardkeeper/shardkeeper/internal/model/object"
	"github.com/shardkeeper/shardkeeper/internal/policy"
)

// Policies is what a worker needs to compile the same constraints as the leader.
type Policies struct {
	Documents []manifest.Document `json:"documents"`
	Options   policy.Options      `json:"options"`
	// Interval is --audit-interval: how often to recheck what cannot be watched.
	Interval time.Duration `json:"interval"`
	// Trials holds the results of the leader's trial compilations, so that workers need not repeat them.
	Trials policy.Trials `json:"trials,omitempty"`
}

// Plan says which kinds are read, and by which workers.
// The JSON names here and in Report are part of the stored format, so some differ from the field names.
type Plan struct {
	// Incarnation and Term are those in which the plan was made.
	Incarnation string `json:"incarnation"`
	Term        string `json:"term"`
	// ClusterIdentity is zero until the leader has read the cluster. Nothing is stored before that.
	ClusterIdentity
	// EverSealed means that all slices were once sealed together in this incarnation. Findings are served from then on.
	EverSealed  bool         `json:"whole"`
	Constraints []Constraint `json:"constraints"`
	// PartialConstraints holds the keys of constraints that may match objects which no stream reads, as when an API is down.
	PartialConstraints []string          `json:"partial,omitempty"`
	Streams            []Stream          `json:"streams"`
	Shards             []Shard           `json:"shards"`
	Problems           []finding.Problem `json:"problems"`
	// Replication is nil when nothing is replicated, or that is not known yet.
	Replication *Replication `json:"replication,omitempty"`
}

// Constraint is a constraint that the pool audits. Findings of any other are not served.
type Constraint struct {
	finding.Constraint
	policy.Inputs
	Key string `json:"key"`
}

// Shard is the ownership of one shard.
type Shard struct {
	Owner string `json:"owner,omitempty"`
	// Epoch changes with the owner, which fences the previous owner's commits.
	Epoch string `json:"epoch,omitempty"`
}

// FeedState says whether a feed, or a stream's partitions, may be read. It only moves forward: synced stays synced while it goes stale.
type FeedState string

// The states of a feed, in order.
const (
	FeedPending FeedState = "pending" // the stream has not been listed yet
	FeedGap     FeedState = "gap"     // the API server refuses its first list
	FeedSynced  FeedState = "whole"   // it has been listed
)

// Stream is a kind that the pool reads, with one list and one watch.
type Stream struct {
	object.Resource
	// Selection narrows a stream that is only replicated. SelectionKey tells it apart from the kind's other streams.
	Selection    object.Selection `json:"selection,omitzero"`
	SelectionKey string           `json:"view,omitempty"`

	Audited   bool `json:"audited,omitempty"`
	Inventory bool `json:"inventory,omitempty"`
	Lookups   bool `json:"lookups,omitempty"`
	// Mask selects the fields that are kept of each object, in the feed too. Nil keeps all.
	Mask *fieldmask.Mask `json:"keep,omitempty"`
	// Feed is the feed's token, or empty if the stream's objects are not copied into the ledger.
	Feed      string    `json:"feed,omitempty"`
	FeedState FeedState `json:"feedState,omitempty"`
	// Partitions is empty if the stream is evaluated by its reader. Otherwise the reader copies the objects into the ledger,
	// in one partition for each shard, and the shards' owners evaluate them.
	Partitions FeedState `json:"partitions,omitempty"`
	// Epoch changes when the stream must be listed again, which fences commits from the earlier lists.
	Epoch string `json:"layout"`
	// MatchedBy holds the indexes in Plan.Constraints of the constraints that can match its objects.
	MatchedBy []int `json:"matchedBy,omitempty"`
	// Weight is the load of evaluating one object.
	Weight int `json:"weight"`
	// DiscoveryFailed means that the kind is known only from before the discovery of its API failed.
	DiscoveryFailed bool `json:"undiscovered,omitempty"`
	// OwnedObjects holds the pool's own objects, such as its Lease. They are skipped.
	OwnedObjects []object.Key `json:"own,omitempty"`
}

// ID is unique in a plan.
func (s *Stream) ID() string { return ledger.StreamID(s.Kind, s.SelectionKey) }

// Partitioned reports whether the stream is evaluated apart from its reader.
func (s *Stream) Partitioned() bool { return s.Partitions != "" }

// sealable reports whether the stream is sealed as soon as each of its slices is.
func (s *Stream) sealable() bool { return s.FeedState != FeedPending && s.Partitions != FeedPending }

// unsynced reports whether the stream's feed or partitions wait for its first list.
func (s *Stream) unsynced() bool {
	return (s.Feed != "" && s.FeedState != FeedSynced) || (s.Partitioned() && s.Partitions != FeedSynced)
}

// Stream returns the stream with an ID, or nil. The plan may be nil.
func (p *Plan) Stream(id string) *Stream {
	for i := 0; p != nil && i < len(p.Streams); i++ {
		if p.Streams[i].ID() == id {
			return &p.Streams[i]
		}
	}
	return nil
}

// ConstraintName returns the zero name for a key that is not in the plan.
func (p *Plan) ConstraintName(key string) finding.Constraint {
	for _, c := range p.Constraints {
		if c.Key == key {
			return c.Constraint
		}
	}
	return finding.Constraint{}
}

// Publication encodes the plan with its fences. The caller adds the policies.
func (p *Plan) Publication() (ledger.Publication, error) {
	encoded, err := json.Marshal(p)
	publication := ledger.Publication{Plan: encoded, EverSealed: p.EverSealed, Names: map[string]finding.Constraint{}}
	for _, c := range p.Constraints {
		publication.Names[c.Key] = c.Constraint
	}
	for _, shard := range p.Shards {
		publication.Epochs = append(publication.Epochs, shard.Epoch)
		publication.Owners = append(publication.Owners, shard.Owner)
	}
	for _, s := range p.Streams {
		publication.Streams = append(publication.Streams, ledger.Stream{
			Kind: s.Kind, SelectionKey: s.SelectionKey, Epoch: s.Epoch, Audited: s.Audited,
			Feed: s.Feed, FeedSynced: s.FeedState == FeedSynced, Partitioned: s.Partitioned(), PartitionsSynced: s.Partitions == FeedSynced,
		})
	}
	return publication, err
}

// InputsHash covers everything in a plan that verdicts depend on: the constraints, the policies and the feeds.
func (p *Plan) InputsHash(policiesDigest string) string {
	encoded, _ := json.Marshal(p.Constraints)
	encoded = append(encoded, policiesDigest...)
	for _, s := range p.Streams {
		encoded = append(encoded, s.Feed+string(s.FeedState)...)
	}
	return string(object.Sum(encoded))
}
