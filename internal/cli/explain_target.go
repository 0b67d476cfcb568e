package cli

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/validate/content"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/shardkeeper/shardkeeper/internal/audit"
	"github.com/shardkeeper/shardkeeper/internal/kube"
	"github.com/shardkeeper/shardkeeper/internal/manifest"
	"github.com/shardkeeper/shardkeeper/internal/model/object"
)

// maxListed is how many objects an error offers to choose from.
const maxListed = 5

// objectName is an object as the user has named it.
type objectName struct{ kind, name string }

func (n objectName) String() string { return n.kind + "/" + n.name }

// parseObjectName takes KIND/NAME, or the two as separate arguments.
func parseObjectName(args []string) (n objectName, _ error) {
	n.kind, n.name, _ = strings.Cut(strings.Join(args, "/"), "/")
	if n.kind == "" || n.name == "" || len(content.IsPathSegmentName(n.name)) > 0 {
		return n, errors.New("name one object as KIND/NAME, such as deployment/web, and give its namespace with -n")
	}
	return n, nil
}

// findIn returns the one object with the name. Unless strict is set, one that is in another namespace will do if it is the only one.
func (n objectName) findIn(documents []manifest.Document, namespace string, strict bool) (*unstructured.Unstructured, error) {
	kinds := audit.KindsNamed(n.kind, documents)
	ofKind := slices.DeleteFunc(slices.Clone(documents), func(d manifest.Document) bool {
		return !slices.Contains(kinds, d.Object.GroupVersionKind().GroupKind())
	})
	named := slices.DeleteFunc(slices.Clone(ofKind), func(d manifest.Document) bool { return d.Object.GetName() != n.name })
	found := slices.DeleteFunc(slices.Clone(named), func(d manifest.Document) bool {
		return d.Object.GetNamespace() != "" && d.Object.GetNamespace() != namespace
	})
	if len(found) == 0 && !strict {
		found = named
	}
	switch {
	case len(ofKind) == 0:
		return nil, fmt.Errorf("the files hold no object of the kind %s", n.kind)
	case len(named) == 0:
		return nil, fmt.Errorf("the files hold no %s, only %s", n, describe(ofKind))
	case len(found) == 0:
		return nil, fmt.Errorf("the files hold no %s in the namespace %s, only %s", n, namespace, describe(named))
	case slices.ContainsFunc(found, func(d manifest.Document) bool { return !reflect.DeepEqual(d.Object, found[0].Object) }):
		return nil, fmt.Errorf("the files hold more than one %s: %s; choose with -n, KIND.GROUP or -f", n, describe(found))
	}
	return found[0].Object, nil
}

func describe(documents []manifest.Document) string {
	var places []string
	for _, d := range documents[:min(len(documents), maxListed)] {
		places = append(places,
			fmt.Sprintf("%s at %s", object.Key{Namespace: d.Object.GetNamespace(), Name: d.Object.GetName()}, d.Location()))
	}
	if more := len(documents) - len(places); more > 0 {
		places = append(places, fmt.Sprintf("and %d more", more))
	}
	return strings.Join(places, ", ")
}

// resolve returns the resource at the version that an audit reads, whichever version the name has.
func (n objectName) resolve(client *kube.Client, catalog object.Catalog) (object.Resource, error) {
	kind, known, err := client.ResolveKind(n.kind)
	if err != nil {
		return object.Resource{}, fmt.Errorf("%s: %w", n.kind, err)
	}
	i := slices.IndexFunc(catalog.Resources, func(r object.Resource) bool { return r.Preferred && r.GroupKind() == kind })
	switch {
	case !known && len(catalog.Failed) > 0:
		return object.Resource{}, fmt.Errorf("no kind %s is known, but the discovery of %s failed: %s",
			n.kind, catalog.Failed[0].GroupVersion, catalog.Failed[0].Reason)
	case !known:
		return object.Resource{}, fmt.Errorf("the cluster has no kind %s; see kubectl api-resources", n.kind)
	case i < 0:
		return object.Resource{}, fmt.Errorf("%s cannot be listed, and so is never audited", kind)
	}
	return catalog.Resources[i], nil
}

func (n objectName) fetch(
	ctx context.Context, client *kube.Client, resource object.Resource, namespace string,
) (*unstructured.Unstructured, error) {
	key, where := object.Key{Name: n.name}, ""
	if resource.Namespaced {
		key.Namespace, where = namespace, " in the namespace "+namespace
	}
	raw, err := client.Fetch(ctx, resource, key)
	if err != nil {
		return nil, err
	} else if raw.Deleted() {
		return nil, fmt.Errorf("there is no %s named %s%s", resource.Kind.Kind, n.name, where)
	}
	return audit.Decode(resource.Kind, raw)
}
