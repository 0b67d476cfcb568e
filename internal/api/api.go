// Package api defines the HTTP API of a pool: its paths, its query parameters and its response bodies. It does no I/O.
// The server and client packages implement the two ends, and server/openapi.yaml describes the same API for users.
//
// Every response that has findings or totals also says whether it is complete.
package api

import (
	"encoding/json"
	"fmt"
	"time"

	"github.com/shardkeeper/shardkeeper/internal/audit/preview"
	"github.com/shardkeeper/shardkeeper/internal/model/finding"
	"github.com/shardkeeper/shardkeeper/internal/pool"
	"github.com/shardkeeper/shardkeeper/shard"
)

// The API's paths. ConstraintsPath is followed by KIND/NAME.
const (
	StatusPath      = "/api/v1/status"
	ViolationsPath  = "/api/v1/violations"
	SearchPath      = "/api/v1/search"
	ExportPath      = "/api/v1/export"
	HistoryPath     = "/api/v1/history"
	TrendPath       = "/api/v1/trend"
	PrioritiesPath  = "/api/v1/priorities"
	ExemptionsPath  = "/api/v1/exemptions"
	ConstraintsPath = "/api/v1/constraints/"
	PodSecurityPath = "/api/v1/pod-security"
	ShardsPath      = "/api/v1/shards"
	PreviewPath     = "/api/v1/preview"
	OpenAPIPath     = "/api/v1/openapi.yaml"
)

// MaxLimit is the most findings on one page.
const MaxLimit = 1000

// BookmarkInterval is the longest time for which a watch of the history sends nothing.
const BookmarkInterval = 5 * time.Second

// ErrPreviewTooLarge is for a request to PreviewPath whose body is over the limit.
var ErrPreviewTooLarge = fmt.Errorf("the policies are larger than the limit of %d MiB", preview.MaxRequestBytes>>20)

// ErrorResponse is the body of every response whose status is not 200.
type ErrorResponse struct {
	Error string `json:"error"`
	// Complete is always false, for clients that check only this field.
	Complete bool              `json:"complete"`
	Problems []finding.Problem `json:"problems,omitempty"`
}

// Status is the response of StatusPath.
type Status struct {
	// Complete means that every verdict is known and current.
	Complete bool          `json:"complete"`
	Leader   string        `json:"leader"`
	Workers  []pool.Worker `json:"workers"`
	// PoolUnknown means that Leader, Workers and OPAs are empty only because the ledger cannot be read.
	PoolUnknown bool `json:"poolUnknown,omitempty"`
	Totals
	Problems []finding.Problem `json:"problems"`
	// LastComplete is when this replica last saw the pool complete.
	LastComplete time.Time        `json:"lastComplete,omitzero"`
	Kinds        []pool.Kind      `json:"kinds,omitempty"`
	OPAs         []pool.OPAStatus `json:"opas,omitempty"`
	// Notifications has the state of each target.
	Notifications []pool.TargetStatus `json:"notifications,omitempty"`
	// Viewer is the caller's name, if they see only the findings on what they may list. They see nothing of the pool itself.
	Viewer string `json:"viewer,omitempty"`
}

// Totals counts the findings of a finished audit. While the ledger is being rebuilt, it has the last known counts.
type Totals struct {
	// Ready is false, and Violations is nil, until this replica has seen a finished audit.
	Ready      bool `json:"ready"`
	Violations *int `json:"violations"`
	// Errors is how many of the violations are failed evaluations.
	Errors int `json:"errors"`
	// Exempt is how many of them are exempt, and Severities counts the others. Both are absent until the leader has counted them.
	Exempt     int            `json:"exempt,omitempty"`
	Severities map[string]int `json:"severities,omitempty"`
	// Stale means that the counts may be out of date.
	Stale       bool              `json:"stale"`
	AsOf        time.Time         `json:"asOf,omitzero"`
	Constraints []ConstraintTotal `json:"constraints,omitempty"`
}

// ConstraintTotal counts the findings of one constraint.
type ConstraintTotal struct {
	finding.Constraint
	Violations int `json:"violations"`
	Errors     int `json:"errors"`
	Exempt     int `json:"exempt,omitempty"`
	// Stale means that the constraint is not evaluated, or that it matches or reads something that is not current.
	Stale bool `json:"stale"`
	// InStatus is nil unless the constraint is in the cluster, with a total in its status.
	InStatus *pool.ConstraintStatus `json:"inStatus,omitempty"`
}

// ConstraintDetail is the response of ConstraintsPath.
type ConstraintDetail struct {
	ConstraintTotal
	finding.Coverage
	// Title and Description come from the constraint's annotations, or else from its template's or its policy's.
	Title       string `json:"title"`
	Description string `json:"description"`
	finding.Guidance
	// Origin is a file and a line, or a resource of the cluster.
	Origin string          `json:"origin"`
	Spec   json.RawMessage `json:"spec"`
	// PolicySpec is the spec of a binding's ValidatingAdmissionPolicy.
	PolicySpec json.RawMessage `json:"policySpec,omitempty"`
	// Failing and Passing count objects. Passing and Cost are nil until every worker has reported on the constraint.
	// Passing is also nil while those reports may be older than the current plan.
	Failing int        `json:"failing"`
	Passing *int       `json:"passing"`
	Cost    *pool.Cost `json:"cost"`
}

// Page is the response of ViolationsPath.
type Page struct {
	Items []finding.Finding `json:"items"`
	// Continue is the token for the next page. It is empty on the last page.
	Continue string `json:"continue"`
	Complete bool   `json:"complete"`
	// Problems has the pool's gaps, and a note for each filter value that names nothing.
	Problems []finding.Problem `json:"problems"`
}

// SearchResult is the response of SearchPath: one page, and counts of all the findings that the filter selects.
type SearchResult struct {
	Page
	Total int `json:"total"`
	// Exempt is how many of them are exempt.
	Exempt int `json:"exempt"`
	ActionCounts
	// These lists are sorted with the largest count first. The last two may be cut short, and each has its full length.
	Constraints    []Count `json:"constraints"`
	Kinds          []Count `json:"kinds"`
	Severities     []Count `json:"severities"`
	Categories     []Count `json:"categories"`
	Namespaces     []Count `json:"namespaces"`
	NamespaceCount int     `json:"namespaceCount"`
	Owners         []Count `json:"owners"`
	OwnerCount     int     `json:"ownerCount"`
}

// ActionCounts counts findings by action.
type ActionCounts struct {
	// Actions is keyed by enforcementAction, so it adds up to the total.
	Actions map[string]int `json:"actions"`
	// Effective counts a scoped finding under each of its actions, which is how the action filter selects it.
	Effective map[string]int `json:"effective"`
}

// Count counts the findings that have one value of a field.
type Count struct {
	Name     string `json:"name"`
	Findings int    `json:"findings"`
	ActionCounts
}

// ShardMap is the response of ShardsPath.
type ShardMap struct {
	finding.Coverage
	Shards    []Shard    `json:"shards"`
	Handovers []Handover `json:"handovers"`
}

// Shard is the owner and the contents of one shard.
type Shard struct {
	ID shard.ID `json:"id"`
	// Owner is empty unless the shard is assigned to a live worker.
	Owner   string `json:"owner"`
	Slices  int    `json:"slices"`
	Objects int    `json:"objects"`
	// Load weights each object by what it costs to read and to evaluate.
	Load int `json:"load"`
	// Stale means that one of the slices is not audited, or not current.
	Stale bool     `json:"stale"`
	Kinds []string `json:"kinds"`
}

// Handover records that some shards have moved from one worker to another. Empty shards are left out.
type Handover struct {
	Time time.Time `json:"time"`
	// From or To is empty while the pool has no worker.
	From   string     `json:"from"`
	To     string     `json:"to"`
	Shards []shard.ID `json:"shards"`
}
