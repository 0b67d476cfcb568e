package kube

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/discovery/cached/memory"
	"k8s.io/client-go/restmapper"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/shardkeeper/shardkeeper/internal/model/object"
)

// Fetch is Get for a person, who may be allowed to get an object but not to list its kind, or the other way round.
func (c *Client) Fetch(ctx context.Context, resource object.Resource, key object.Key) (object.Raw, error) {
	timed, cancel := context.WithTimeout(ctx, longTimeout)
	defer cancel()
	result := forResource(c.objects.Get(), resource, key.Namespace).Name(key.Name).Do(timed)
	switch err := result.Error(); {
	case apierrors.IsNotFound(err):
		return object.Raw{Key: key}, nil
	case apierrors.IsForbidden(err):
		if listed, err := c.Get(ctx, resource, key); !apierrors.IsForbidden(err) {
			return listed, err
		}
		return object.Raw{}, fmt.Errorf("cannot get %s %s: forbidden", resource.Name(), key)
	case err != nil:
		return object.Raw{}, &requestError{verb: "get", resource: resource, cause: err}
	}
	body, _ := result.Raw()
	return object.NewRaw(key, body), nil
}

// ResolveKind returns the kind that kubectl would take a name for, as in deploy, Deployment or deployments.v1.apps.
func (c *Client) ResolveKind(name string) (_ schema.GroupKind, found bool, _ error) {
	discovery := memory.NewMemCacheClient(c.control)
	mapper := restmapper.NewShortcutExpander(restmapper.NewDeferredDiscoveryRESTMapper(discovery), discovery, nil)
	withVersion, withoutVersion := schema.ParseResourceArg(strings.ToLower(name))
	if withVersion != nil {
		if kind, err := mapper.KindFor(*withVersion); err == nil {
			return kind.GroupKind(), true, nil
		}
	}
	kind, err := mapper.KindFor(withoutVersion.WithVersion(""))
	if meta.IsNoMatchError(err) {
		return schema.GroupKind{}, false, nil
	}
	return kind.GroupKind(), err == nil, err
}

// Namespace returns the one that kubectl would use: the context's, or the Pod's own, or default.
func (c *Config) Namespace() string {
	overrides := &clientcmd.ConfigOverrides{CurrentContext: c.Context}
	// Connect reports a kubeconfig that cannot be read.
	name, _, _ := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(loadingRules(c.Kubeconfig), overrides).Namespace()
	return cmp.Or(name, "default")
}
