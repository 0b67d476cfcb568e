package replication

import (
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/shardkeeper/shardkeeper/internal/kube/writer"
	"github.com/shardkeeper/shardkeeper/internal/model/finding"
	"github.com/shardkeeper/shardkeeper/internal/model/object"
	"github.com/shardkeeper/shardkeeper/internal/pool"
)

// State is what OPAs should hold at one moment. It must not be changed.
type State struct {
	// Views is keyed by name.
	Views map[string]*Content
	// Stale means that an OPA may have been given something newer by another process.
	Stale bool
	// ConfigMaps holds the policy and data ConfigMaps.
	ConfigMaps []*ConfigMap
	Problems   []finding.Problem

	// lastGood holds the texts that must outlive this process, by name.
	lastGood   map[string]string
	superseded *Supersession
}

// Supersession tells when a State has been replaced. Unlike the State, it is cheap to keep.
type Supersession struct {
	done chan struct{}
	at   time.Time
}

// Superseded returns the State's Supersession.
func (s *State) Superseded() *Supersession { return s.superseded }

// Done is closed once there is a newer State.
func (s *Supersession) Done() <-chan struct{} { return s.done }

// Since is the time since then, or zero.
func (s *Supersession) Since() time.Duration {
	select {
	case <-s.done:
		return time.Since(s.at)
	default:
		return 0
	}
}

// Content is what one View holds.
type Content struct {
	// Parts is keyed by Part.ID.
	Parts    map[string]*Part
	Policies *PolicySet
	// Missing holds the IDs of the sources that have never been whole.
	Missing []string
	// Unserved holds the IDs of optional sources that the cluster does not serve. An OPA
	// needs none of them, but keeps what it has.
	Unserved []string
	// Unresolved means that not even the sources are all known.
	Unresolved bool
	// BrokenKeys holds the data keys that have no usable value. An OPA keeps the one that it has.
	BrokenKeys []DataKey
	// Withheld says, by ID, why a policy cannot be in the View's bundle.
	Withheld map[string]string
}

// DataKey is one key of a data ConfigMap.
type DataKey struct{ Namespace, ConfigMap, Key string }

func (k DataKey) String() string { return k.Namespace + "/" + k.ConfigMap + "/" + k.Key }

// Path is its place under data.
func (k DataKey) Path() []string { return []string{k.Namespace, k.ConfigMap, k.Key} }

// PartID is the ID of its ConfigMap's Part.
func (k DataKey) PartID() string { return pool.PathID(pool.RoleData, k.Namespace, k.ConfigMap) }

// AddTo returns its ConfigMap's Part, which may be nil, with a value for the key.
func (k DataKey) AddTo(part *Part, value []byte) *Part {
	tree := new(Tree)
	if part != nil {
		tree = part.Tree
	}
	return newPart(pool.RoleData, []string{k.Namespace, k.ConfigMap}, tree.With([]object.Raw{object.NewRaw(object.Key{Name: k.Key}, value)}))
}

// Whole reports whether every source has been read.
func (c *Content) Whole() bool { return !c.Unresolved && len(c.Missing) == 0 }

// Knows reports whether a part or policy that the Content lacks is known not to exist.
func (c *Content) Knows(id string) bool {
	covers := func(source string) bool { return strings.HasPrefix(id, source) }
	return !c.Unresolved && !slices.ContainsFunc(c.Missing, covers) && !slices.ContainsFunc(c.Unserved, covers)
}

func (c *Content) equal(other *Content) bool {
	return other != nil && c.Policies == other.Policies && c.Unresolved == other.Unresolved &&
		slices.Equal(c.Missing, other.Missing) && slices.Equal(c.Unserved, other.Unserved) &&
		slices.Equal(c.BrokenKeys, other.BrokenKeys) && maps.Equal(c.Parts, other.Parts)
}

// Part is a document that we own in an OPA: a resource, or a data ConfigMap.
type Part struct {
	ID   string
	Path []string
	*Tree
}

func newPart(role pool.Role, path []string, tree *Tree) *Part {
	return &Part{ID: pool.PathID(role, path...), Path: path, Tree: tree}
}

// IsResource reports whether a Part or a source with this ID holds a replicated resource.
func IsResource(id string) bool { return strings.HasPrefix(id, pool.PathID(pool.RoleObjects)) }

// ConfigMap is one whose keys are policies or data.
type ConfigMap struct {
	object.Key
	Role pool.Role
	// Digest stands for its keys and their texts.
	Digest object.Digest
	// Faults holds those of a data ConfigMap. A policy's are with the Policy.
	Faults []Fault

	// seen is for writing its StatusAnnotation.
	seen  writer.Seen
	texts map[string]string
	// part and good are a data ConfigMap's values, and the texts that they came from.
	part *Part
	good map[string]string
}

// Keys returns its keys in order.
func (c *ConfigMap) Keys() []string { return slices.Sorted(maps.Keys(c.texts)) }

// Text returns the text of a key.
func (c *ConfigMap) Text(key string) string { return withoutBOM(c.texts[key]) }

func withoutBOM(text string) string { return strings.TrimPrefix(text, "\uFEFF") }

// IsIn reports whether a Content has the values of a data ConfigMap.
func (c *ConfigMap) IsIn(content *Content) bool {
	held := content.Parts[c.part.ID]
	return len(c.part.branches) == 0 || (held != nil && held.sum == c.part.sum)
}

// PartID is the ID of a data ConfigMap's Part.
func (c *ConfigMap) PartID() string { return pool.PathID(pool.RoleData, c.Namespace, c.Name) }

// PolicyID is the ID that a key of a policy ConfigMap has in OPA.
func (c *ConfigMap) PolicyID(key string) string { return c.Namespace + "/" + c.Name + "/" + key }

// Fault is what is wrong with one key, in the shape of OPA's errors.
type Fault struct {
	Key     string  `json:"key,omitempty"`
	Line    int     `json:"line,omitempty"`
	Code    string  `json:"code"`
	Message string  `json:"message"`
	Errors  []Cause `json:"errors,omitempty"`
}

// Cause is one of the errors within a Fault.
type Cause struct {
	Code     string `json:"code"`
	Message  string `json:"message"`
	Location struct {
		File string `json:"file"`
		Row  int    `json:"row"`
		Col  int    `json:"col"`
	} `json:"location,omitzero"`
}

// InvalidParameter is the code under which OPA refuses a policy or a document.
const InvalidParameter = "invalid_parameter"

func (f *Fault) String() string {
	text := f.Message
	if len(f.Errors) > 0 {
		text = f.Errors[0].Code + ": " + f.Errors[0].Message
	}
	if f.Line > 0 {
		text = "line " + strconv.Itoa(f.Line) + ": " + text
	}
	return text
}
