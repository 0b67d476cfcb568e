package kube

import (
	"cmp"
	"context"
	"encoding/json"

	"github.com/tidwall/gjson"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/resourceversion"
	"k8s.io/apimachinery/pkg/watch"
)

// Only the API server's watch cache sends bookmarks, and Events have none. The resourceVersion of their quiet watch would
// expire when etcd is next compacted, which would cost a list every few minutes.
//
// So after an empty watch, a Reflector asks for the current resourceVersion as it opens the next. If that one is empty too,
// and ends on time, then the server has had its whole duration to send any change up to that version. There was none.

// requestBookmark asks for the resource's current resourceVersion in the background. The function returns it, or "".
func (c *Client) requestBookmark(ctx context.Context, target Target) (result func() string) {
	ctx, cancel := context.WithTimeout(ctx, replyTimeout)
	version := make(chan string, 1)
	go func() {
		defer cancel()
		version <- c.bookmark(ctx, target)
	}()
	return func() string {
		cancel()
		return <-version
	}
}

// bookmark must ask about the same resource, since Events often have an etcd of their own. It selects one name, which
// costs etcd one lookup.
func (c *Client) bookmark(ctx context.Context, target Target) string {
	none := Target{Resource: target.Resource, MetadataOnly: true, FieldSelector: "metadata.name=shardkeeper-bookmark"}
	if target.Namespaced {
		none.Namespace = cmp.Or(target.Namespace, metav1.NamespaceDefault)
	}
	body, err := none.watchRequest(c.control.RESTClient(), "", replyTimeout/2).
		Param("sendInitialEvents", "true").
		Param("resourceVersionMatch", string(metav1.ResourceVersionMatchNotOlderThan)).
		Param("allowWatchBookmarks", "true").
		Stream(ctx)
	if apierrors.IsInvalid(err) && c.probeWatch(ctx, target) {
		// The server lacks the WatchList feature. A list has the version too, but does not show that watches get through.
		version, _ := c.currentVersion(ctx, none)
		return version
	} else if err != nil {
		return ""
	}
	defer body.Close()
	var event watchEvent
	if json.NewDecoder(body).Decode(&event) != nil || event.Type != watch.Bookmark {
		return ""
	}
	return gjson.GetBytes(event.Object, "metadata.resourceVersion").Str
}

// skipTo moves the next watch's start forward to a bookmark, which may be empty.
func (r *Reflector) skipTo(bookmark string) {
	if order, err := resourceversion.CompareResourceVersion(bookmark, r.resourceVersion); err == nil && order > 0 {
		r.resourceVersion = bookmark
	}
}
