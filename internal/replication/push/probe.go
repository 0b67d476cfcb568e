package push

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"

	"github.com/shardkeeper/shardkeeper/internal/kube"
	"github.com/shardkeeper/shardkeeper/internal/ledger"
	"github.com/shardkeeper/shardkeeper/internal/model/object"
	"github.com/shardkeeper/shardkeeper/internal/replication"
)

// ErrOwnedByBundle means that OPA takes no push at a place.
var ErrOwnedByBundle = errors.New("one of its bundles owns the place")

// Find returns the OPAs that are behind the Service now, and what keeps that from being all.
func (s *Service) Find(ctx context.Context, client *kube.Client) ([]*url.URL, error) {
	var seen kube.Snapshot
	seen.Objects = map[object.Key]object.Raw{}
	seen.Err = client.List(ctx, s.target(), func(page []object.Raw) error {
		for _, raw := range page {
			seen.Objects[raw.Key] = raw
		}
		return nil
	})
	seen.Synced = seen.Err == nil
	return s.urls(seen)
}

// Probe says what a pusher is going to write.
type Probe struct {
	// Paths are paths under data.
	Paths    [][]string
	Policies bool
}

// Run returns why an OPA would refuse a pusher, if it would. Its writes cannot succeed,
// and so change nothing: the way in which they fail is the answer.
func (p Probe) Run(ctx context.Context, base *url.URL, access ClientConfig) error {
	c := newClient(base, access)
	defer c.http.CloseIdleConnections()
	if _, err := get[record](ctx, c, dataPath(recordPath())); err != nil {
		return err
	}
	absent := "doctor-" + ledger.NewToken()
	for _, place := range append([][]string{recordPath()}, p.Paths...) {
		removal := []replication.Op{{Verb: replication.Remove, Path: append(place[:len(place):len(place)], absent)}}
		_, err := c.do(ctx, request{method: http.MethodPatch, path: "/data", body: replication.AppendOps(nil, removal, "add")})
		if loadErr, refused := asAPIError(err, http.StatusBadRequest); refused && strings.Contains(loadErr.Message, "bundle") {
			return fmt.Errorf("%w data.%s: %s", ErrOwnedByBundle, strings.Join(place, "."), loadErr.Message)
		}
		if err := expectFailure(err, http.StatusNotFound, "writing data"); err != nil {
			return err
		}
	}
	if !p.Policies {
		return nil
	}
	_, err := c.do(ctx, request{method: http.MethodPut, path: "/policies/" + absent, body: []byte("not Rego")})
	return expectFailure(err, http.StatusBadRequest, "writing policies")
}

// expectFailure takes the outcome of a request that OPA answers with a status and a code.
func expectFailure(err error, status int, doing string) error {
	loadErr, expected := asAPIError(err, status)
	switch {
	case expected && loadErr.Code != "":
		return nil
	case expected, err == nil:
		return fmt.Errorf("%s: the answer is not OPA's", doing)
	}
	return fmt.Errorf("%s: %w", doing, err)
}
