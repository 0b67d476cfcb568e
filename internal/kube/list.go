package kube

import (
	"context"
	"errors"
	"io"
	"math"
	"strconv"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/client-go/rest"
	"k8s.io/utils/ptr"

	"github.com/shardkeeper/shardkeeper/internal/model/fieldmask"
	"github.com/shardkeeper/shardkeeper/internal/model/object"
)

// Pages are sized by bytes, since objects range from a hundred to a million.
const (
	firstPageObjects = 100
	maxPageObjects   = 2000
	pageBytes        = 2 << 20
	// A page that turns out larger than this is asked for again, with fewer objects.
	largePageBytes = 3 * pageBytes
)

// Target selects objects.
type Target struct {
	object.Resource
	// Namespace is empty to select all.
	Namespace string
	// LabelSelector and Fields are selectors.
	LabelSelector, FieldSelector string
	// MetadataOnly leaves everything else out of each body.
	MetadataOnly bool
	// Mask is what remains of each body, unless it is nil.
	Mask *fieldmask.Mask
}

func (t Target) needsOnlyMetadata() bool {
	return t.MetadataOnly || t.Mask.OnlyHasFields("apiVersion", "kind", "metadata")
}

// Select returns the Target of a selection. Its shape is left to the caller.
func Select(resource object.Resource, selection object.Selection) Target {
	return Target{Resource: resource, Namespace: selection.Namespace, LabelSelector: excludeOwned(resource, selection.Labels), FieldSelector: selection.Fields}
}

func newRequest(client rest.Interface, target Target, metadataKind string) *rest.Request {
	request := client.Get().AbsPath("/apis", target.Group, target.Version)
	if target.Group == "" {
		request.AbsPath("/api", target.Version)
	}
	request.NamespaceIfScoped(target.Namespace, target.Namespace != "").Resource(target.Plural).SetHeader("Accept", "application/json")
	if target.needsOnlyMetadata() {
		request.SetHeader("Accept", "application/json;as="+metadataKind+";g=meta.k8s.io;v=v1,application/json")
	}
	if target.LabelSelector != "" {
		request.Param("labelSelector", target.LabelSelector)
	}
	if target.FieldSelector != "" {
		request.Param("fieldSelector", target.FieldSelector)
	}
	return request
}

// List calls page with every selected object, some at a time. If that takes so
// long that the server drops its snapshot, the rest comes from a newer one.
func (c *Client) List(ctx context.Context, target Target, page func([]object.Raw) error) error {
	_, err := c.list(ctx, target, false, page)
	return err
}

// Get returns one object, or its deletion. It needs the permission to list.
func (c *Client) Get(ctx context.Context, resource object.Resource, key object.Key) (object.Raw, error) {
	found := object.Raw{Key: key}
	named := fields.OneTermEqualSelector("metadata.name", key.Name).String()
	err := c.List(ctx, Target{Resource: resource, Namespace: key.Namespace, FieldSelector: named}, func(page []object.Raw) error {
		found = page[0]
		return nil
	})
	return found, err
}

// Count asks the server how many objects there are. With a selector, it learns only whether there is one.
func (c *Client) Count(ctx context.Context, target Target) (int, error) {
	target.MetadataOnly = true
	read, err := c.readPage(ctx, target, 1, "")
	return len(read.objects) + int(ptr.Deref(read.RemainingItemCount, 0)), err
}

// Census counts the objects in each namespace, by their metadata.
func (c *Client) Census(ctx context.Context, target Target) (map[string]int, error) {
	target.MetadataOnly = true
	counts := map[string]int{}
	err := c.List(ctx, target, func(page []object.Raw) error {
		for _, raw := range page {
			counts[raw.Namespace]++
		}
		return nil
	})
	return counts, err
}

// list returns the version of its snapshot. It names no resourceVersion, since
// "0" would allow a stale answer and turn paging off.
func (c *Client) list(ctx context.Context, target Target, consistent bool, page func([]object.Raw) error) (string, error) {
	limit, token := firstPageObjects, ""
	for {
		read, err := c.readPage(ctx, target, limit, token)
		status, _ := errors.AsType[*apierrors.StatusError](err)
		switch {
		case errors.Is(err, errLargePage):
			limit = max(limit/8, 1)
			continue
		case status != nil && !consistent && status.ErrStatus.Continue != "":
			token = status.ErrStatus.Continue
			continue
		case err == nil && len(read.objects) > 0:
			err = page(read.objects)
		}
		if token = read.Continue; err != nil || token == "" {
			return read.ResourceVersion, err
		}
		limit = min(max(limit*pageBytes/read.bytes, 1), maxPageObjects)
	}
}

// listPage is one answer to a list.
type listPage struct {
	metav1.ListMeta
	objects []object.Raw
	bytes   int
}

var errLargePage = errors.New("the page is too large")

func (c *Client) readPage(ctx context.Context, target Target, limit int, token string) (listPage, error) {
	request := newRequest(c.objects, target, "PartialObjectMetadataList").Param("limit", strconv.Itoa(limit))
	if token != "" {
		request.Param("continue", token)
	}
	var read listPage
	body, err := request.Stream(ctx)
	if err == nil {
		defer body.Close()
		// Only a server that ignores limits sends more than this for one object.
		most := int64(largePageBytes)
		if limit == 1 {
			most = math.MaxInt64
		}
		var text strings.Builder
		if token != "" {
			text.Grow(pageBytes * 5 / 4)
		}
		if _, err = io.CopyN(&text, body, most); err == nil {
			return read, errLargePage
		} else if errors.Is(err, io.EOF) {
			read, err = decodePage(target, text.String())
		}
	}
	if err != nil {
		err = &requestError{verb: "list", resource: target.Resource, cause: err}
	}
	return read, err
}
