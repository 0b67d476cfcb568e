package push

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/shardkeeper/shardkeeper/internal/ledger"
	"github.com/shardkeeper/shardkeeper/internal/replication"
)

// ErrOwnedByBundle means that OPA rejects pushes to a path, because it overlaps the root of a bundle.
var ErrOwnedByBundle = errors.New("one of its bundles owns the place")

// Probe checks that an OPA would accept a pusher's writes.
type Probe struct {
	// Paths holds the paths under data that would be written.
	Paths    [][]string
	Policies bool
}

// Run returns why the OPA would reject a write. It changes nothing: it sends only writes that
// must fail, and looks at how they fail.
func (p Probe) Run(ctx context.Context, base *url.URL, config ClientConfig) error {
	c := newClient(base, config)
	defer c.http.CloseIdleConnections()
	if _, err := readAs[record](ctx, c, recordPath()); err != nil {
		return err
	}
	absent := "doctor-" + ledger.NewToken()
	for _, path := range append([][]string{recordPath()}, p.Paths...) {
		removal := []replication.Op{{Verb: replication.Remove, Path: append(slices.Clip(path), absent)}}
		_, err := c.do(ctx, request{method: http.MethodPatch, path: "/data", body: replication.AppendOps(nil, removal, "add")})
		if rejected := apiErrorWith(http.StatusBadRequest, err); rejected != nil && strings.Contains(rejected.Message, "bundle") {
			return fmt.Errorf("%w data.%s: %s", ErrOwnedByBundle, strings.Join(path, "."), rejected.Message)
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

// expectFailure returns nil if err is a response with the status and with an error code, as OPA's have.
func expectFailure(err error, status int, doing string) error {
	switch expected := apiErrorWith(status, err); {
	case expected != nil && expected.Code != "":
		return nil
	case expected != nil, err == nil:
		return fmt.Errorf("%s: the answer is not OPA's", doing)
	}
	return fmt.Errorf("%s: %w", doing, err)
}
