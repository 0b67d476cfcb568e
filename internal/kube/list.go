package kube

import (
	"bytes"
	"context"
	"errors"
	"io"
	"math"
	"strconv"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/client-go/rest"
	"k8s.io/utils/ptr"

	"github.com/shardkeeper/shardkeeper/internal/model/object"
)

// Pages are sized in bytes, because an object may have a hundred bytes or a million. That is why lists use neither
// client-go's pager nor controller-runtime's client: both count objects, and decode a whole response whatever its size.
const (
	firstPageObjects = 100
	maxPageObjects   = 2000
	pageBytes        = 2 << 20
	// A page that reaches maxPageBytes is abandoned, and requested again with fewer objects.
	maxPageBytes = 3 * pageBytes
)

var (
	errPageTooLarge = errors.New("the page is too large")
	errEndlessList  = errors.New("the server repeats a continue token, so the list would never end")
)

// pageReader requests one page of at most limit objects. The token is empty for the first.
type pageReader func(ctx context.Context, target Target, limit int, token string) (listPage, error)

// List calls page with the selected objects, a page at a time. If that takes so long that the server's snapshot
// expires, the remaining pages come from a newer one.
func (c *Client) List(ctx context.Context, target Target, page func([]object.Raw) error) error {
	_, err := listPages(ctx, c.readPage, target, false, page)
	return err
}

// Get returns one object, or a Raw that is Deleted. It lists by name, because the pool's role grants list but not get.
func (c *Client) Get(ctx context.Context, resource object.Resource, key object.Key) (object.Raw, error) {
	return c.getByName(ctx, Target{Resource: resource}, key)
}

// GetMetadata is Get for the object's metadata alone.
func (c *Client) GetMetadata(ctx context.Context, resource object.Resource, key object.Key) (object.Raw, error) {
	return c.getByName(ctx, Target{Resource: resource, MetadataOnly: true}, key)
}

func (c *Client) getByName(ctx context.Context, target Target, key object.Key) (object.Raw, error) {
	target.Namespace = key.Namespace
	target.FieldSelector = fields.OneTermEqualSelector("metadata.name", key.Name).String()
	found := object.Raw{Key: key}
	err := c.List(ctx, target, func(page []object.Raw) error {
		found = page[0]
		return nil
	})
	return found, err
}

// Count returns the number of objects, in one small request. With a selector the server does not count, and the result is 0 or 1.
func (c *Client) Count(ctx context.Context, target Target) (int, error) {
	target.MetadataOnly = true
	page, err := c.readPage(ctx, target, 1, "")
	return len(page.objects) + int(ptr.Deref(page.RemainingItemCount, 0)), err
}

// listPages returns the list's resourceVersion. If consistent is set, it fails when its snapshot expires.
// It asks for no resourceVersion, because "0" would allow a stale response and turn paging off.
func listPages(ctx context.Context, read pageReader, target Target, consistent bool, visit func([]object.Raw) error) (string, error) {
	limit, token := firstPageObjects, ""
	followed := map[string]bool{}
	for {
		page, err := read(ctx, target, limit, token)
		status, _ := errors.AsType[*apierrors.StatusError](err)
		switch {
		case errors.Is(err, errPageTooLarge):
			limit = max(limit/8, 1)
			continue
		case status != nil && !consistent && status.ErrStatus.Continue != "":
			page.Continue, err = status.ErrStatus.Continue, nil
		case err == nil && len(page.objects) > 0:
			err = visit(page.objects)
		}
		if err != nil || page.Continue == "" {
			return page.ResourceVersion, err
		}
		if followed[page.Continue] {
			return "", &requestError{verb: "list", resource: target.Resource, cause: errEndlessList}
		}
		token, followed[page.Continue] = page.Continue, true
		if page.bytes > 0 {
			limit = min(max(limit*pageBytes/page.bytes, 1), maxPageObjects)
		}
	}
}

func (t Target) listRequest(client rest.Interface, limit int) *rest.Request {
	return t.request(client, "PartialObjectMetadataList").Param("limit", strconv.Itoa(limit))
}

func (c *Client) readPage(ctx context.Context, target Target, limit int, token string) (_ listPage, err error) {
	defer func() {
		if err != nil {
			err = &requestError{verb: "list", resource: target.Resource, cause: err}
		}
	}()
	request := target.listRequest(c.objects, limit)
	if token != "" {
		request.Param("continue", token)
	}
	body, err := request.Stream(ctx)
	if err != nil {
		return listPage{}, err
	}
	defer body.Close()
	text, reused := c.pageBuffers.Get().(*bytes.Buffer)
	if !reused {
		text = &bytes.Buffer{}
	}
	defer c.pageBuffers.Put(text)
	text.Reset()
	if token != "" {
		text.Grow(pageBytes * 5 / 4)
	}
	maxBytes := int64(maxPageBytes)
	if limit == 1 {
		// The page cannot get smaller. A server that ignores the limit sends everything.
		maxBytes = math.MaxInt64
	}
	switch _, err := io.CopyN(text, body, maxBytes); {
	case err == nil:
		return listPage{}, errPageTooLarge
	case !errors.Is(err, io.EOF):
		return listPage{}, err
	}
	return decodePage(target, text.Bytes())
}
