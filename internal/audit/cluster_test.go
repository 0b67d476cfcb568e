package audit

import (
	"context"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardkeeper/shardkeeper/internal/audit/audittest"
	"github.com/shardkeeper/shardkeeper/internal/model/finding"
	"github.com/shardkeeper/shardkeeper/internal/model/object"
	"github.com/shardkeeper/shardkeeper/internal/policy"
)

func TestALateNamespaceIsFetchedAndAnAbsentOneOnlyOnce(t *testing.T) {
	const rego = `violation[{"msg": input.review.namespaceObject.metadata.name}] { true }`
	set := audittest.Compile(t, &policy.Compiler{}, audittest.Policy("Named", rego, "match: {kinds: [{kinds: [Thing]}]}"), false)
	namespaceLists := 0
	list := func(_ context.Context, resource object.Resource, page func([]object.Raw) error) error {
		if resource == audittest.Things() {
			for _, namespace := range []string{"late", "late", "absent", "absent"} {
				require.NoError(t, page([]object.Raw{audittest.Thing(namespace, "a", 0)}))
			}
			return nil
		}
		namespaceLists++
		if namespaceLists == 1 {
			return nil
		}
		return page([]object.Raw{object.NewRaw(object.Key{Name: "late"}, []byte(`{"metadata":{"name":"late"}}`))})
	}
	scope := NewScope(set, object.Catalog{Resources: []object.Resource{audittest.Things(), object.Namespaces()}}, nil)
	var messages []string
	_, err := Cluster(t.Context(), set, scope, list, func(findings []finding.Finding, _ Coverage) error {
		for _, found := range findings {
			messages = append(messages, found.Message)
		}
		return nil
	})
	require.NoError(t, err)
	require.Equal(t, []string{"late", "late"}, messages)
	require.Equal(t, 3, namespaceLists, "at the start, and for the first page in each unknown namespace")
}
