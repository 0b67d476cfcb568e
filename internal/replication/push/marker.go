package push

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/shardkeeper/shardkeeper/internal/ledger"
	"github.com/shardkeeper/shardkeeper/internal/replication"
)

const (
	// markerFormat is the version of the record's layout.
	markerFormat = 1
	// takeoverDelay is how long another pusher must have been silent before this one takes over.
	takeoverDelay = 2 * time.Second
)

// record is what an OPA knows of its own state, at data.shardkeeper._push.
type record struct {
	Format int `json:"format"`
	// Marker has one key, which every write replaces. OPA refuses a whole patch that
	// removes an absent key, so a writer that has missed a write can make none.
	Marker map[string]bool `json:"marker"`
	// Documents holds the digest of each document that is ours, by its ID.
	Documents map[string]string `json:"parts"`
	// Policies holds the IDs of those that are ours, or are about to be.
	Policies map[string]bool `json:"policies"`
	// Ready becomes true once the OPA has some version of every resource, policy and data key.
	Ready bool `json:"ready"`
}

func recordPath(steps ...string) []string {
	return append([]string{replication.MarkerRoot, replication.PushMarker}, steps...)
}

func onlyKey(marker map[string]bool) string {
	return strings.Join(slices.Sorted(maps.Keys(marker)), "")
}

var (
	errMarkerChanged = errors.New("OPA's marker has changed")
	errOtherWriter   = errors.New("another process feeds this OPA")
	errStale         = errors.New("waiting for the ledger: this OPA may hold something newer")
)

// newMarker starts with the pusher's name, so that it knows its own after a lost answer.
func (p *pusher) newMarker() string { return p.writerID + "-" + ledger.NewToken() }

// checkMarker notices a restart, or another writer.
func (p *pusher) checkMarker(ctx context.Context) error {
	marker, err := get[map[string]bool](ctx, p.client, dataPath(recordPath("marker")))
	if err == nil && (marker == nil || onlyKey(*marker) != p.marker) {
		p.marker = ""
	}
	return err
}

// loadRecord learns what the OPA holds, and makes its first record.
func (p *pusher) loadRecord(ctx context.Context) error {
	found, err := get[record](ctx, p.client, dataPath(recordPath()))
	if err != nil {
		return err
	}
	if found == nil {
		return p.createRecord(ctx)
	}
	if found.Format != markerFormat || len(found.Marker) != 1 || found.Documents == nil || found.Policies == nil {
		return fmt.Errorf("data.%s is damaged or from a later release (format %d); upgrade, or delete it", strings.Join(recordPath(), "."), found.Format)
	}
	marker := onlyKey(found.Marker)
	if p.ready = found.Ready; !strings.HasPrefix(marker, p.writerID) {
		if marker != p.foreignMarker {
			// At first sight the other is most likely our predecessor.
			if p.foreignMarker = marker; p.seenRecord {
				p.foreignSeenAt = time.Now()
			}
		}
		if p.seenRecord = true; time.Since(p.foreignSeenAt) < takeoverDelay {
			return errOtherWriter
		}
		// The State that is read after the marker is no older than the one that wrote it.
		if state, err := p.store.Refresh(ctx); err != nil || state.Stale {
			return errors.Join(errStale, err)
		}
	}
	p.useRecord(found, p.client.maxLength(ctx))
	return nil
}

// createRecord does not look whether it has won a race: the first patch shows that.
func (p *pusher) createRecord(ctx context.Context) error {
	fresh := &record{Format: markerFormat, Marker: map[string]bool{p.newMarker(): true}, Documents: map[string]string{}, Policies: map[string]bool{}}
	body, _ := json.Marshal(fresh)
	var limit int
	var asking sync.WaitGroup
	asking.Go(func() { limit = p.client.maxLength(ctx) })
	err := p.client.ensure(ctx, recordPath(), body)
	if asking.Wait(); err == nil {
		p.useRecord(fresh, limit)
	}
	return err
}

func (p *pusher) useRecord(found *record, limit int) {
	p.marker, p.ready, p.maxRequestBytes, p.seenRecord = onlyKey(found.Marker), found.Ready, limit, true
	p.data.reset(found.Documents)
	p.policies.reset(found.Policies)
}

// tooLargeError is a patch that OPA would not read.
type tooLargeError struct{ size, limit int }

func (e *tooLargeError) Error() string {
	return fmt.Sprintf("a snapshot of %d bytes is past OPA's request limit of %d; raise its server.decoding.max_length, or use bundles", e.size, e.limit)
}

// patch applies operations, and moves the marker, in one transaction.
func (p *pusher) patch(ctx context.Context, ops []replication.Op, sizeHint int) error {
	next := p.newMarker()
	ops = append([]replication.Op{
		{Verb: replication.Remove, Path: recordPath("marker", p.marker)},
		{Verb: replication.Create, Path: recordPath("marker", next), Value: replication.Literal(true)},
	}, ops...)
	body := replication.AppendOps(make([]byte, 0, sizeHint+256*len(ops)), ops, "add")
	if len(body) > p.maxRequestBytes {
		return &tooLargeError{size: len(body), limit: p.maxRequestBytes}
	}
	_, err := p.client.do(ctx, request{method: http.MethodPatch, path: "/data", body: body})
	if err == nil {
		p.marker = next
		return nil
	}
	if loadErr, refused := asAPIError(err, http.StatusBadRequest); refused {
		if strings.Contains(loadErr.Message, "too large") {
			return &tooLargeError{size: len(body), limit: len(body) - 1}
		}
		return err
	}
	if _, missing := asAPIError(err, http.StatusNotFound); missing {
		// With the marker in place, it is some of our data that someone has removed.
		if err = p.checkMarker(ctx); err == nil && p.marker != "" {
			p.data.invalidate()
			return errDataRemoved
		}
		err = errors.Join(errMarkerChanged, err)
	}
	p.marker = ""
	return err
}

var errDataRemoved = errors.New("some of the replicated data has been removed from OPA")
