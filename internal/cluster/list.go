package cluster

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"

	"github.com/tidwall/gjson"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/client-go/rest"

	"github.com/shardkeeper/shardkeeper/internal/object"
)

// Pages are sized by bytes, since objects range from a hundred to a million.
const (
	firstPageObjects = 100
	maxPageObjects   = 2000
	pageBytes        = 4 << 20
	// handoverBytes is where a page that turns out larger is cut short.
	handoverBytes = 2 * pageBytes
)

// Target selects objects.
type Target struct {
	object.Resource
	// Namespace is empty to select all.
	Namespace string
	// Labels and Fields are selectors.
	Labels, Fields string
	// MetadataOnly leaves everything else out of each body.
	MetadataOnly bool
}

// Select returns the Target of a selection. Its shape is left to the caller.
func Select(resource object.Resource, selection object.Selection) Target {
	return Target{Resource: resource, Namespace: selection.Namespace, Labels: selection.Labels, Fields: selection.Fields}
}

func (c *Client) request(target Target, metadataKind string) *rest.Request {
	request := c.objects.Get().AbsPath("/apis", target.Group, target.Version)
	if target.Group == "" {
		request.AbsPath("/api", target.Version)
	}
	request.NamespaceIfScoped(target.Namespace, target.Namespace != "").Resource(target.Plural).SetHeader("Accept", "application/json")
	if target.MetadataOnly {
		request.SetHeader("Accept", "application/json;as="+metadataKind+";g=meta.k8s.io;v=v1,application/json")
	}
	if target.Labels != "" {
		request.Param("labelSelector", target.Labels)
	}
	if target.Fields != "" {
		request.Param("fieldSelector", target.Fields)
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
	err := c.List(ctx, Target{Resource: resource, Namespace: key.Namespace, Fields: named}, func(page []object.Raw) error {
		found = page[0]
		return nil
	})
	return found, err
}

// Count asks the server how many objects there are. With a selector, it learns only whether there is one.
func (c *Client) Count(ctx context.Context, target Target) (int, error) {
	target.MetadataOnly = true
	count := 0
	meta, _, err := c.readPage(ctx, target, 1, "", func(page []object.Raw) error {
		count += len(page)
		return nil
	})
	if meta.RemainingItemCount != nil {
		count += int(*meta.RemainingItemCount)
	}
	return count, err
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
		meta, size, err := c.readPage(ctx, target, limit, token, page)
		if status, ok := errors.AsType[*apierrors.StatusError](err); ok && !consistent && status.ErrStatus.Continue != "" {
			token = status.ErrStatus.Continue
			continue
		}
		if token = meta.Continue; err != nil || token == "" {
			return meta.ResourceVersion, err
		}
		limit = min(max(limit*pageBytes/max(size, 1), 1), maxPageObjects)
	}
}

func (c *Client) readPage(ctx context.Context, target Target, limit int, token string, page func([]object.Raw) error) (metav1.ListMeta, int, error) {
	request := c.request(target, "PartialObjectMetadataList").Param("limit", strconv.Itoa(limit))
	if token != "" {
		request.Param("continue", token)
	}
	reader := pageReader{kind: target.Kind, page: page}
	body, err := request.Stream(ctx)
	if err == nil {
		err = reader.read(body)
		_ = body.Close()
	}
	if err == nil {
		err = reader.handOver()
	}
	if err != nil && !errors.Is(err, reader.callerErr) {
		err = &requestError{verb: "list", resource: target.Resource, cause: err}
	}
	return reader.meta, reader.total, err
}

// pageReader decodes one page as it arrives.
type pageReader struct {
	kind object.Kind
	page func([]object.Raw) error

	meta        metav1.ListMeta
	objects     []object.Raw
	held, total int
	callerErr   error
}

func (r *pageReader) read(body io.Reader) error {
	decoder := json.NewDecoder(body)
	if token, err := decoder.Token(); err != nil || token != json.Delim('{') {
		return errors.Join(errNotList, err)
	}
	hasItems := false
	for decoder.More() {
		field, err := decoder.Token()
		switch {
		case err != nil:
		case field == "metadata":
			err = decoder.Decode(&r.meta)
		case field == "items":
			hasItems, err = true, r.readItems(decoder)
		default:
			err = decoder.Decode(&json.RawMessage{})
		}
		if err != nil {
			return err
		}
	}
	// Without the closing brace, an answer that was cut off would pass for the whole.
	if _, err := decoder.Token(); err != nil {
		return err
	}
	if !hasItems {
		return errNotList
	}
	return nil
}

var errNotList = errors.New("the answer is not a list")

func (r *pageReader) readItems(decoder *json.Decoder) error {
	if token, err := decoder.Token(); err != nil || token == nil {
		return err
	}
	for decoder.More() {
		var item json.RawMessage
		if err := decoder.Decode(&item); err != nil {
			return err
		}
		raw, _, err := identify(r.kind, item)
		if err != nil {
			return err
		}
		r.objects = append(r.objects, raw)
		r.total += len(item)
		if r.held += len(item); r.held > handoverBytes {
			if err := r.handOver(); err != nil {
				return err
			}
		}
	}
	_, err := decoder.Token()
	return err
}

func (r *pageReader) handOver() error {
	if len(r.objects) > 0 {
		r.callerErr = r.page(r.objects)
	}
	r.objects, r.held = nil, 0
	return r.callerErr
}

// identify returns an object and its resourceVersion. The items of a built-in list
// lack their kind, which is added as a watch would spell it.
func identify(kind object.Kind, body []byte) (object.Raw, string, error) {
	// The body is known to be valid, and decoding it again would double the cost of a list.
	metadata := gjson.GetBytes(body, "metadata")
	if !metadata.IsObject() {
		return object.Raw{}, "", errors.New("an object has no metadata")
	}
	if !gjson.GetBytes(body, "kind").Exists() {
		body = slices.Concat(fmt.Appendf(nil, `{"kind":%q,"apiVersion":%q,`, kind.Kind, kind.APIVersion()), body[1:])
	}
	text := func(field string) string { return strings.Clone(metadata.Get(field).Str) }
	return object.NewRaw(object.Key{Namespace: text("namespace"), Name: text("name")}, body), text("resourceVersion"), nil
}
