// Package pool is what the members of a pool say to each other through the ledger:
// the leader's plan, the workers' reports, and what the two together mean.
//
// An assessment counts a slice only on the word of its current owner, under the
// current plan. Making plans and doing the work is left to the two roles.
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
	"github.com/shardkeeper/shardkeeper/shard"
)

// The pool's pace.
const (
	// HeartbeatInterval is the time between signs of life, and between polls of the ledger.
	HeartbeatInterval = 500 * time.Millisecond
	// LivenessTimeout is how long a leader or worker is believed after its last sign of life.
	LivenessTimeout = 2500 * time.Millisecond
	// MaxBacklogAge is how long a change may wait before its slice is no longer current.
	MaxBacklogAge = 1500 * time.Millisecond
)

// Policies is what a worker needs to reach the leader's verdicts.
type Policies struct {
	Documents []manifest.Document `json:"documents"`
	Options   policy.Options      `json:"options"`
	// Interval is the time between looks at what gives no notice of change.
	Interval time.Duration `json:"interval"`
	// Trials spares others from trying in a child process what the leader has tried.
	Trials policy.Trials `json:"trials,omitempty"`
}

// Plan says what is read, and by whom.
type Plan struct {
	// Incarnation and Term are those in which it was made.
	Incarnation string `json:"incarnation"`
	Term        string `json:"term"`
	// Identity is that of the cluster. It is zero until the leader has read the cluster, and so before anything is stored.
	ClusterIdentity
	// EverSealed means that every slice has been sealed in this incarnation, at some time.
	EverSealed  bool         `json:"whole"`
	Constraints []Constraint `json:"constraints"`
	// PartialConstraints holds the keys of the constraints that may match objects which no stream brings, as when an API is down.
	PartialConstraints []string          `json:"partial,omitempty"`
	Streams            []Stream          `json:"streams"`
	Shards             []Shard           `json:"shards"`
	Problems           []finding.Problem `json:"problems"`
	// Replication is nil when nothing is replicated, or that is not known yet.
	Replication *Replication `json:"replication,omitempty"`
}

// Constraint is one whose findings count.
type Constraint struct {
	finding.Constraint
	policy.Inputs
	Key string `json:"key"`
}

// Shard is the ownership of one shard.
type Shard struct {
	Owner string `json:"owner,omitempty"`
	// Epoch changes with the owner.
	Epoch string `json:"epoch,omitempty"`
}

// FeedState says whether a feed may be read.
type FeedState string

// A feed only moves down this list. Once whole, it stays so while it goes stale.
const (
	FeedPending FeedState = "pending"
	FeedGap     FeedState = "gap"
	FeedSynced  FeedState = "whole"
)

// Stream is a kind that is read, as one slice or as one for each namespace.
type Stream struct {
	object.Resource
	// Selection narrows a stream that is only replicated. Such a stream stands beside
	// the kind's full one, and View tells the two apart.
	Selection    object.Selection `json:"selection,omitzero"`
	SelectionKey string           `json:"view,omitempty"`

	Audited   bool `json:"audited,omitempty"`
	Inventory bool `json:"inventory,omitempty"`
	// Mask is what is kept of each object, in the feed too. It is nil for everything.
	Mask *fieldmask.Mask `json:"keep,omitempty"`
	// Feed is the feed's token, or empty if the kind has none.
	Feed      string    `json:"feed,omitempty"`
	FeedState FeedState `json:"feedState,omitempty"`
	// Epoch changes when the stream's slices must start again.
	Epoch string `json:"layout"`
	// MatchedBy holds the positions in Plan.Constraints of those that can match its objects.
	MatchedBy []int `json:"matchedBy,omitempty"`
	// Weight is the load that one object makes.
	Weight int `json:"weight"`
	// DiscoveryFailed means that the kind is known only from before its discovery failed.
	DiscoveryFailed bool `json:"undiscovered,omitempty"`
	// OwnedObjects holds the pool's own objects, which are passed over.
	OwnedObjects []object.Key `json:"own,omitempty"`

	Split      bool     `json:"split,omitempty"`
	Namespaces []string `json:"namespaces,omitempty"`
	// CensusPending means that Namespaces may lack some that hold objects or findings.
	CensusPending bool `json:"unsurveyed,omitempty"`
}

// ID is unique in a plan. For a kind's full stream it is the kind's name.
func (s *Stream) ID() string { return s.String() + s.SelectionKey }

// Slice is one list and watch of a plan.
type Slice struct {
	Stream *Stream
	// Namespace is empty unless the stream is split.
	Namespace string
	ID        string
	Shard     shard.ID
}

// SliceOf returns the slice of a stream that holds a namespace.
func (p *Plan) SliceOf(stream *Stream, namespace string) Slice {
	if !stream.Split {
		namespace = ""
	}
	slice := shard.Slice{Group: stream.Group, Version: stream.Version, Kind: stream.Kind.Kind + stream.SelectionKey, Namespace: namespace}
	return Slice{Stream: stream, Namespace: namespace, ID: slice.String(), Shard: slice.Shard(len(p.Shards))}
}

// Slices lists every slice, stream by stream.
func (p *Plan) Slices() []Slice {
	var all []Slice
	for i := range p.Streams {
		stream := &p.Streams[i]
		if !stream.Split {
			all = append(all, p.SliceOf(stream, ""))
		}
		for _, namespace := range stream.Namespaces {
			all = append(all, p.SliceOf(stream, namespace))
		}
	}
	return all
}

// Stream returns the stream with an ID, or nil.
func (p *Plan) Stream(id string) *Stream {
	for i := range p.Streams {
		if p.Streams[i].ID() == id {
			return &p.Streams[i]
		}
	}
	return nil
}

// Claim is the right to write about a slice.
func (p *Plan) Claim(slice Slice) ledger.Claim {
	return ledger.Claim{
		Kind: slice.Stream.Kind, SelectionKey: slice.Stream.SelectionKey, Namespace: slice.Namespace,
		Shard: slice.Shard, ShardEpoch: p.Shards[slice.Shard].Epoch, StreamEpoch: slice.Stream.Epoch,
	}
}

// Publication encodes the plan with its fences. The caller adds the policies.
func (p *Plan) Publication() (ledger.Publication, error) {
	publication := ledger.Publication{EverSealed: p.EverSealed, Names: map[string]finding.Constraint{}}
	for _, c := range p.Constraints {
		publication.Names[c.Key] = c.Constraint
	}
	for _, shard := range p.Shards {
		publication.Epochs = append(publication.Epochs, shard.Epoch)
	}
	for _, s := range p.Streams {
		publication.Streams = append(publication.Streams,
			ledger.Stream{Kind: s.Kind, SelectionKey: s.SelectionKey, Epoch: s.Epoch, Audited: s.Audited, Feed: s.Feed, FeedSynced: s.FeedState == FeedSynced})
	}
	var err error
	publication.Plan, err = json.Marshal(p)
	return publication, err
}

// inputsHash stands for all that verdicts depend on in a plan.
func (p *Plan) inputsHash(policiesDigest string) string {
	encoded, _ := json.Marshal(p.Constraints)
	encoded = append(encoded, policiesDigest...)
	for _, s := range p.Streams {
		encoded = append(encoded, s.Feed+string(s.FeedState)...)
	}
	return string(object.Sum(encoded))
}
