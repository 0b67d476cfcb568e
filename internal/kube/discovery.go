package kube

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/discovery"

	"github.com/shardkeeper/shardkeeper/internal/model/object"
	"github.com/shardkeeper/shardkeeper/internal/util/loop"
)

const (
	// discoveryPoll is the time between conditional requests for discovery. They cost the server almost nothing and,
	// unlike a watch on CRDs, need no permission.
	discoveryPoll = time.Second
	// discoveryRefresh is the time between full discoveries on a server that sends no ETag.
	discoveryRefresh = 30 * time.Second
)

// Discover returns the resources that the server can list. It fails while the server is starting, when custom
// resources may be missing from discovery.
func (c *Client) Discover(ctx context.Context) (object.Catalog, error) {
	if err := c.ready(ctx); err != nil {
		return object.Catalog{}, err
	}
	ctx, cancel := context.WithTimeout(ctx, longTimeout)
	defer cancel()
	groups, lists, err := c.control.ServerGroupsAndResourcesWithContext(ctx)
	failed, partial := discovery.GroupDiscoveryFailedErrorGroups(err)
	if err != nil && !partial {
		return object.Catalog{}, fmt.Errorf("discovery failed: %w", err)
	}
	catalog := object.Catalog{Resources: listable(groups, lists)}
	if catalog.Version, err = c.version(ctx); err != nil {
		return object.Catalog{}, fmt.Errorf("discovery failed: %w", err)
	}
	for version, err := range failed {
		reason := err.Error()
		if _, stale := errors.AsType[discovery.StaleGroupVersionError](err); stale {
			reason = fmt.Sprintf("the server behind it is unavailable (see kubectl describe apiservice %s.%s)",
				version.Version, version.Group)
		}
		catalog.Failed = append(catalog.Failed, object.DiscoveryFailure{GroupVersion: version, Reason: reason})
	}
	slices.SortFunc(catalog.Failed, func(a, b object.DiscoveryFailure) int { return cmp.Compare(a.String(), b.String()) })
	return catalog, nil
}

// version returns the minor version of Kubernetes that the server behaves as.
func (c *Client) version(ctx context.Context) (string, error) {
	info, err := c.control.ServerVersionWithContext(ctx)
	if apierrors.IsForbidden(err) || apierrors.IsNotFound(err) {
		return "", nil
	} else if err != nil {
		return "", err
	}
	// Some providers report a minor version such as "34+".
	return "v" + info.Major + "." + strings.TrimSuffix(cmp.Or(info.EmulationMinor, info.Minor), "+"), nil
}

// listable returns the resources that have the list verb. Each kind is Preferred at its group's preferred version,
// or else at the first version that serves it.
func listable(groups []*metav1.APIGroup, lists []*metav1.APIResourceList) []object.Resource {
	served := map[string][]metav1.APIResource{}
	for _, list := range lists {
		served[list.GroupVersion] = list.APIResources
	}
	var resources []object.Resource
	kinds, versions := map[schema.GroupKind]bool{}, map[object.Kind]bool{}
	for _, group := range groups {
		for _, version := range append([]metav1.GroupVersionForDiscovery{group.PreferredVersion}, group.Versions...) {
			for _, entry := range served[version.GroupVersion] {
				kind := object.Kind{Group: group.Name, Version: version.Version, Kind: entry.Kind}
				if versions[kind] || strings.Contains(entry.Name, "/") || !slices.Contains(entry.Verbs, "list") {
					continue
				}
				resources = append(resources, object.Resource{
					Kind: kind, Plural: entry.Name, Namespaced: entry.Namespaced,
					Watchable: slices.Contains(entry.Verbs, "watch"), Preferred: !kinds[kind.GroupKind()],
				})
				kinds[kind.GroupKind()], versions[kind] = true, true
			}
		}
	}
	slices.SortFunc(resources, func(a, b object.Resource) int { return cmp.Compare(a.String(), b.String()) })
	return resources
}

// WatchCatalog calls report with the catalog whenever it may have changed, and with each failure, until ctx ends.
func (c *Client) WatchCatalog(ctx context.Context, report func(object.Catalog, error)) {
	var knownETag string
	// discoveredAt is zero unless the latest discovery succeeded.
	var discoveredAt time.Time
	for next := true; next; next = loop.Sleep(ctx, discoveryPoll) {
		etag, err := c.discoveryETag(ctx, knownETag)
		unchanged := etag == knownETag && (etag != "" || time.Since(discoveredAt) < discoveryRefresh)
		if err == nil && unchanged && !discoveredAt.IsZero() {
			continue
		}
		var catalog object.Catalog
		if err == nil {
			catalog, err = c.Discover(ctx)
		}
		knownETag = etag
		discoveredAt = time.Now()
		if err != nil {
			discoveredAt = time.Time{}
		}
		if ctx.Err() == nil {
			report(catalog, err)
		}
	}
}

// discoveryETag returns the ETag of aggregated discovery, which client-go does not expose.
func (c *Client) discoveryETag(ctx context.Context, known string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, shortTimeout)
	defer cancel()
	address := c.control.RESTClient().Get().AbsPath("/apis").URL()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address.String(), nil)
	if err != nil {
		return "", err
	}
	request.Header.Set("Accept", discovery.AcceptV2+","+discovery.AcceptV1)
	if known != "" {
		request.Header.Set("If-None-Match", known)
	}
	response, err := c.http.Do(request)
	if err != nil {
		return "", unreachable(err)
	}
	defer response.Body.Close()
	_, _ = io.Copy(io.Discard, response.Body)
	switch response.StatusCode {
	case http.StatusNotModified:
		return known, nil
	case http.StatusOK:
		return response.Header.Get("ETag"), nil
	}
	return "", fmt.Errorf("discovery failed: the API server answered %s", response.Status)
}
