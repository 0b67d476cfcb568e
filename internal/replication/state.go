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
	superseded *SupersededSignal
}

// SupersededSignal tells when a State has been replaced. Unlike the State, it is cheap to keep.
type SupersededSignal struct {
	done chan struct{}
	at   time.Time
}

// Superseded returns the State's Supersession.
func (s *State) Superseded() *SupersededSignal { return s.superseded }

// Done is closed once there is a newer State.
func (s *SupersededSignal) Done() <-chan struct{} { return s.done }

// Since is the time since then, or zero.
func (s *SupersededSignal) Since() time.Duration {
	select {
	case <-s.done:
		return time.Since(s.at)
	default:
		return 0
	}
}

// Content is what one View holds.
type Content struct {
	// Documents is keyed by Part.ID.
	Documents map[string]*Document
	Policies  *PolicySet
	// Unsynced holds the IDs of the sources that have never been whole.
	Unsynced []string
	// Unserved holds the IDs of optional sources that the cluster does not serve. An OPA
	// needs none of them, but keeps what it has.
	Unserved []string
	// Unresolved means that not even the sources are all known.
	Unresolved bool
	// BrokenKeys holds the data keys that have no usable value. An OPA keeps the one that it has.
	BrokenKeys []DataKey
	// Excluded says, by ID, why a policy cannot be in the View's bundle.
	Excluded map[string]string
}

// DataKey is one key of a data ConfigMap.
type DataKey struct{ Namespace, ConfigMap, Key string }

func (k DataKey) String() string { return k.Namespace + "/" + k.ConfigMap + "/" + k.Key }

// Path is its place under data.
func (k DataKey) Path() []string { return []string{k.Namespace, k.ConfigMap, k.Key} }

// DocumentID is the ID of its ConfigMap's Part.
func (k DataKey) DocumentID() string { return pool.PathID(pool.RoleData, k.Namespace, k.ConfigMap) }

// AddTo returns its ConfigMap's Part, which may be nil, with a value for the key.
func (k DataKey) AddTo(doc *Document, value []byte) *Document {
	tree := new(Tree)
	if doc != nil {
		tree = doc.Tree
	}
	return newDocument(pool.RoleData, []string{k.Namespace, k.ConfigMap}, tree.With([]object.Raw{object.NewRaw(object.Key{Name: k.Key}, value)}))
}

// Complete reports whether every source has been read.
func (c *Content) Complete() bool { return !c.Unresolved && len(c.Unsynced) == 0 }

// KnownAbsent reports whether a part or policy that the Content lacks is known not to exist.
func (c *Content) KnownAbsent(id string) bool {
	covers := func(source string) bool { return strings.HasPrefix(id, source) }
	return !c.Unresolved && !slices.ContainsFunc(c.Unsynced, covers) && !slices.ContainsFunc(c.Unserved, covers)
}

func (c *Content) equal(other *Content) bool {
	return other != nil && c.Policies == other.Policies && c.Unresolved == other.Unresolved &&
		slices.Equal(c.Unsynced, other.Unsynced) && slices.Equal(c.Unserved, other.Unserved) &&
		slices.Equal(c.BrokenKeys, other.BrokenKeys) && maps.Equal(c.Documents, other.Documents)
}

// Document is a document that we own in an OPA: a resource, or a data ConfigMap.
type Document struct {
	ID   string
	Path []string
	*Tree
}

func newDocument(role pool.Role, path []string, tree *Tree) *Document {
	return &Document{ID: pool.PathID(role, path...), Path: path, Tree: tree}
}

// IsResource reports whether a Part or a source with this ID holds a replicated resource.
func IsResource(id string) bool { return strings.HasPrefix(id, pool.PathID(pool.RoleObjects)) }

// ConfigMap is one whose keys are policies or data.
type ConfigMap struct {
	object.Key
	Role pool.Role
	// Digest stands for its keys and their texts.
	Digest object.Digest
	// LoadErrors holds those of a data ConfigMap. A policy's are with the Policy.
	LoadErrors []LoadError

	// observed is for writing its StatusAnnotation.
	observed writer.Observed
	texts    map[string]string
	// doc and good are a data ConfigMap's values, and the texts that they came from.
	doc      *Document
	lastGood map[string]string
}

// Keys returns its keys in order.
func (c *ConfigMap) Keys() []string { return slices.Sorted(maps.Keys(c.texts)) }

// Text returns the text of a key.
func (c *ConfigMap) Text(key string) string { return withoutBOM(c.texts[key]) }

func withoutBOM(text string) string { return strings.TrimPrefix(text, "\uFEFF") }

// IsIn reports whether a Content has the values of a data ConfigMap.
func (c *ConfigMap) IsIn(content *Content) bool {
	held := content.Documents[c.doc.ID]
	return len(c.doc.branches) == 0 || (held != nil && held.sum == c.doc.sum)
}

// DocumentID is the ID of a data ConfigMap's Part.
func (c *ConfigMap) DocumentID() string { return pool.PathID(pool.RoleData, c.Namespace, c.Name) }

// PolicyID is the ID that a key of a policy ConfigMap has in OPA.
func (c *ConfigMap) PolicyID(key string) string { return c.Namespace + "/" + c.Name + "/" + key }

// LoadError is what is wrong with one key, in the shape of OPA's errors.
type LoadError struct {
	Key     string        `json:"key,omitempty"`
	Line    int           `json:"line,omitempty"`
	Code    string        `json:"code"`
	Message string        `json:"message"`
	Errors  []ErrorDetail `json:"errors,omitempty"`
}

// ErrorDetail is one of the errors within a Fault.
type ErrorDetail struct {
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

func (e *LoadError) String() string {
	text := e.Message
	if len(e.Errors) > 0 {
		text = e.Errors[0].Code + ": " + e.Errors[0].Message
	}
	if e.Line > 0 {
		text = "line " + strconv.Itoa(e.Line) + ": " + text
	}
	return text
}
