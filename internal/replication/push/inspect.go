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
	var seen kube.Reflection
	seen.Objects = map[object.Key]object.Raw{}
	seen.Err = client.List(ctx, s.target(), func(page []object.Raw) error {
		for _, raw := range page {
			seen.Objects[raw.Key] = raw
		}
		return nil
	})
	seen.Following = seen.Err == nil
	return s.urls(seen)
}

// Trial says what a pusher is going to write.
type Trial struct {
	// Places are paths under data.
	Places   [][]string
	Policies bool
}

// Try returns why an OPA would refuse a pusher, if it would. Its writes cannot succeed,
// and so change nothing: the way in which they fail is the answer.
func (t Trial) Try(ctx context.Context, base *url.URL, access Access) error {
	c := newClient(base, access)
	defer c.http.CloseIdleConnections()
	if _, err := get[record](ctx, c, dataPath(recordPath())); err != nil {
		return err
	}
	absent := "doctor-" + ledger.Token()
	for _, place := range append([][]string{recordPath()}, t.Places...) {
		removal := []replication.Op{{Verb: replication.Remove, Path: append(place[:len(place):len(place)], absent)}}
		_, err := c.do(ctx, request{method: http.MethodPatch, path: "/data", body: replication.AppendOps(nil, removal, "add")})
		if fault, refused := answered(err, http.StatusBadRequest); refused && strings.Contains(fault.Message, "bundle") {
			return fmt.Errorf("%w data.%s: %s", ErrOwnedByBundle, strings.Join(place, "."), fault.Message)
		}
		if err := failedWith(err, http.StatusNotFound, "writing data"); err != nil {
			return err
		}
	}
	if !t.Policies {
		return nil
	}
	_, err := c.do(ctx, request{method: http.MethodPut, path: "/policies/" + absent, body: []byte("not Rego")})
	return failedWith(err, http.StatusBadRequest, "writing policies")
}

// failedWith takes the outcome of a request that OPA answers with a status and a code.
func failedWith(err error, status int, doing string) error {
	fault, expected := answered(err, status)
	switch {
	case expected && fault.Code != "":
		return nil
	case expected, err == nil:
		return fmt.Errorf("%s: the answer is not OPA's", doing)
	}
	return fmt.Errorf("%s: %w", doing, err)
}
