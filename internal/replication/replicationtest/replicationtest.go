// Package replicationtest gives the tests of push and bundle States to serve, without a ledger or a cluster.
package replicationtest

import (
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardkeeper/shardkeeper/internal/model/object"
	"github.com/shardkeeper/shardkeeper/internal/pool"
	"github.com/shardkeeper/shardkeeper/internal/replication"
)

// The IDs of a Store's sources.
const (
	Pods     = "objects:/kubernetes/pods/"
	Nodes    = "objects:/kubernetes/nodes/"
	Policies = "policies:/"
	Data     = "data:/"
)

// Store is a replication.StateReader that a test changes directly.
type Store struct {
	*replication.Builder
	Settings *replication.Settings
	// OnRefresh stands for catching up with the ledger.
	OnRefresh func()
	t         *testing.T
}

// NewStore returns a Store with all four sources. They are empty, apart from the unsynced ones, which have not been read.
func NewStore(t *testing.T, unsynced ...string) *Store {
	s := &Store{Settings: &replication.Settings{Path: []string{"kubernetes"}}, OnRefresh: func() {}, t: t}
	s.Builder = replication.NewBuilder(s.Settings, nil, slog.New(slog.DiscardHandler))
	s.SetSources(&pool.Replication{Sources: []pool.Source{
		{Role: pool.RoleObjects, Path: []string{"kubernetes", "pods"}}, {Role: pool.RoleObjects, Path: []string{"kubernetes", "nodes"}},
		{Role: pool.RolePolicies}, {Role: pool.RoleData},
	}})
	for _, id := range []string{Pods, Nodes, Policies, Data} {
		if !slices.Contains(unsynced, id) {
			s.Change(id)
		}
	}
	return s
}

// Refresh implements replication.StateReader.
func (s *Store) Refresh(context.Context) (*replication.State, error) {
	s.OnRefresh()
	return s.Current(), nil
}

// Change applies puts and deletions to a source, and publishes the State.
func (s *Store) Change(sourceID string, changes ...object.Raw) {
	require.NoError(s.t, s.Apply(sourceID, changes))
	s.Build(s.t.Context(), false)
}

// Object returns an object whose field n has a value.
func Object(namespace, name string, n int) object.Raw {
	return object.NewRaw(object.Key{Namespace: namespace, Name: name}, fmt.Appendf(nil, `{"kind":"K","n":%d}`, n))
}

// ConfigMap returns a ConfigMap with keys and texts, given in turn. With none it returns a deletion.
func ConfigMap(namespace, name string, keysAndTexts ...string) object.Raw {
	key := object.Key{Namespace: namespace, Name: name}
	if len(keysAndTexts) == 0 {
		return object.Raw{Key: key}
	}
	data := map[string]string{}
	for pair := range slices.Chunk(keysAndTexts, 2) {
		data[pair[0]] = pair[1]
	}
	body, _ := json.Marshal(map[string]map[string]string{"data": data})
	return object.NewRaw(key, body)
}

// History makes random changes, and works out what an OPA should then hold without using package replication.
type History struct {
	random *rand.Rand
	// values holds JSON, by its path under data.
	values map[[4]string]string
	// Policies holds texts by ID.
	Policies map[string]string
}

// NewHistory starts with nothing.
func NewHistory(seed uint64) *History {
	return &History{random: rand.New(rand.NewPCG(seed, 0)), values: map[[4]string]string{}, Policies: map[string]string{}}
}

// Step makes one change to the Stores. The names include those that OPA's paths need escapes for.
func (h *History) Step(stores ...*Store) {
	namespace, n := fmt.Sprint("ns", h.random.IntN(3)), h.random.IntN(4)
	name := []string{"a", "007", "x~1", "a:b c"}[h.random.IntN(4)]
	source, raw := Pods, Object(namespace, name, n)
	path, value := [4]string{"kubernetes", "pods", namespace, name}, string(raw.Body)
	switch h.random.IntN(6) {
	case 0:
		source, raw, path = Nodes, Object("", name, n), [4]string{"kubernetes", "nodes", name}
	case 1:
		name, value = fmt.Sprint("cm", h.random.IntN(2)), fmt.Sprint(n)
		source, raw, path = Data, ConfigMap(namespace, name, "007", value), [4]string{namespace, name, "007"}
	case 2:
		value = fmt.Sprintf("package lib.%s\nf(x) := %d", namespace, n)
		source, raw = Policies, ConfigMap(namespace, "rules", "k", value)
	}
	if n == 0 {
		raw, value = object.Raw{Key: raw.Key}, ""
	}
	if source == Policies {
		h.Policies[namespace+"/rules/k"] = value
		maps.DeleteFunc(h.Policies, func(_, text string) bool { return text == "" })
	} else {
		h.values[path] = value
	}
	for _, store := range stores {
		store.Change(source, raw)
	}
}

// Data returns the JSON of all the data but our markers.
func (h *History) Data() string {
	type node = map[string]any
	root := node{"kubernetes": node{"pods": node{}, "nodes": node{}}}
	for path, value := range h.values {
		if value == "" {
			continue
		}
		parent, steps := root, slices.DeleteFunc(path[:], func(step string) bool { return step == "" })
		for _, step := range steps[:len(steps)-1] {
			if parent[step] == nil {
				parent[step] = node{}
			}
			parent = parent[step].(node)
		}
		parent[steps[len(steps)-1]] = json.RawMessage(value)
	}
	encoded, _ := json.Marshal(root)
	return string(encoded)
}
