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
	"time"

	"github.com/shardkeeper/shardkeeper/internal/ledger"
	"github.com/shardkeeper/shardkeeper/internal/replication"
)

const (
	// recordFormat is the version of the record's layout.
	recordFormat = 1
	// takeoverDelay is how long another pusher must have written nothing before this one takes over.
	takeoverDelay = 2 * time.Second
)

var (
	errMarkerChanged = errors.New("OPA's marker has changed")
	errOtherWriter   = errors.New("another process feeds this OPA")
	errStale         = errors.New("waiting for the ledger: this OPA may hold something newer")
	errDataRemoved   = errors.New("some of the replicated data has been removed from OPA")
)

// record is stored in the OPA, at data.shardkeeper._push. It lets any pusher continue where another stopped.
// Its JSON names are part of the stored format.
type record struct {
	Format int `json:"format"`
	// Marker has one key, which every patch removes and replaces. OPA rejects a whole patch that
	// removes an absent key, so a pusher that has missed a write cannot make one.
	Marker map[string]bool `json:"marker"`
	// Documents holds the digest of each of our documents, by ID.
	Documents map[string]string `json:"parts"`
	// Policies holds the IDs of the policies that we are about to write, have written, or have recently deleted.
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

// newMarker starts with the writerID, so that the pusher recognises its own write after a lost response.
func (p *pusher) newMarker() string { return p.writerID + "-" + ledger.NewToken() }

// syncMarker checks the marker if that is due, and reads the record again if the marker has changed.
func (p *pusher) syncMarker(ctx context.Context) (err error) {
	if p.marker != "" {
		if p.clock.Since(p.checkedAt) < pollInterval {
			return nil
		}
		err = p.checkMarker(ctx)
	}
	if p.marker == "" {
		p.ready = false
		err = p.loadRecord(ctx)
	}
	if err == nil {
		p.checkedAt = p.clock.Now()
	}
	return err
}

// checkMarker clears p.marker if the OPA has restarted, or another pusher has written to it.
func (p *pusher) checkMarker(ctx context.Context) error {
	marker, err := readAs[map[string]bool](ctx, p.client, recordPath("marker"))
	if err == nil && onlyKey(marker) != p.marker {
		p.marker = ""
	}
	return err
}

// loadRecord learns what the OPA has, and creates the record in an empty one.
func (p *pusher) loadRecord(ctx context.Context) error {
	// The OPA may have restarted with another authorization policy.
	p.client.readsAreLogged.Store(false)
	found, err := readAs[*record](ctx, p.client, recordPath())
	switch {
	case err != nil:
		return err
	case found == nil:
		return p.createRecord(ctx)
	case found.Format != recordFormat || len(found.Marker) != 1 || found.Documents == nil || found.Policies == nil:
		return fmt.Errorf("data.%s is damaged or from a later release (format %d); upgrade, or delete it",
			strings.Join(recordPath(), "."), found.Format)
	}
	p.ready = found.Ready
	if marker := onlyKey(found.Marker); !strings.HasPrefix(marker, p.writerID) {
		if err := p.checkTakeover(ctx, marker); err != nil {
			return err
		}
	}
	p.useRecord(found, p.client.maxLength(ctx))
	return nil
}

// checkTakeover returns nil if this pusher may continue from another's marker.
func (p *pusher) checkTakeover(ctx context.Context, marker string) error {
	// The first record that a pusher sees is most likely its predecessor's, so that causes no delay.
	if marker != p.foreignMarker && p.seenRecord {
		p.foreignSeenAt = p.clock.Now()
	}
	p.foreignMarker = marker
	p.seenRecord = true
	if p.clock.Since(p.foreignSeenAt) < takeoverDelay {
		return errOtherWriter
	}
	// The other pusher may have had a newer State than this process has.
	if state, err := p.store.Refresh(ctx); err != nil || state.BehindLedger {
		return errors.Join(errStale, err)
	}
	return nil
}

// createRecord does not check whether another pusher was first. If one was, the first patch fails.
func (p *pusher) createRecord(ctx context.Context) error {
	fresh := &record{
		Format: recordFormat, Marker: map[string]bool{p.newMarker(): true}, Documents: map[string]string{}, Policies: map[string]bool{},
	}
	body, _ := json.Marshal(fresh)
	limit := make(chan int, 1)
	go func() { limit <- p.client.maxLength(ctx) }()
	err := p.client.ensure(ctx, recordPath(), body)
	maxRequestBytes := <-limit
	if err == nil {
		p.useRecord(fresh, maxRequestBytes)
	}
	return err
}

func (p *pusher) useRecord(found *record, maxRequestBytes int) {
	p.marker, p.ready = onlyKey(found.Marker), found.Ready
	if p.client.readsAreLogged.Load() {
		p.log.Warn("OPA logs each check of its marker as a decision; allow POST /v1/compile in its system.authz policy to avoid that")
	}
	p.maxRequestBytes = maxRequestBytes
	p.seenRecord = true
	p.data.reset(found.Documents, p.clock.Now())
	p.policies.owned, p.policies.set = found.Policies, nil
}

// tooLargeError is a patch that exceeds OPA's limit on requests.
type tooLargeError struct{ size, limit int }

func (e *tooLargeError) Error() string {
	return fmt.Sprintf("a snapshot of %d bytes is past OPA's request limit of %d; raise its server.decoding.max_length, or use bundles",
		e.size, e.limit)
}

// patch applies operations and replaces the marker, in one transaction. sizeHint is about the size of their values.
func (p *pusher) patch(ctx context.Context, sizeHint int, ops ...replication.Op) error {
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
	switch rejected := apiErrorWith(http.StatusBadRequest, err); {
	case err == nil:
		p.marker = next
		return nil
	case rejected != nil && strings.Contains(rejected.Message, "too large"):
		return &tooLargeError{size: len(body), limit: len(body) - 1}
	case rejected != nil:
		return err
	case apiErrorWith(http.StatusNotFound, err) != nil:
		// A path was absent. If it was not the marker, someone has removed some of our data.
		if err = p.checkMarker(ctx); err == nil && p.marker != "" {
			p.data.invalidate()
			return errDataRemoved
		}
		err = errors.Join(errMarkerChanged, err)
	}
	// After any other error the patch may or may not have been applied. The record will tell.
	p.marker = ""
	return err
}
