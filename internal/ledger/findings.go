package ledger

import (
	"context"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/shardkeeper/shardkeeper/internal/model/finding"
)

// minPageSize keeps a caller that filters records from making many small requests.
const minPageSize = 32

// FindingsQuery selects records on one kind.
type FindingsQuery struct {
	Incarnation string
	Kind        schema.GroupKind
	// Constraint is a constraint's key. An empty Constraint or Namespace selects all.
	Constraint, Namespace string
	// From is the Position of the first record to read, or empty.
	From string
	// PageSize is about how many records the caller will read.
	PageSize int
}

// StoredRecord is one constraint's findings on one object. They lack the constraint's name.
type StoredRecord struct {
	// Constraint is the constraint's key.
	Constraint string
	Findings   []finding.Finding
	Position   string
}

// Findings calls visit with each selected record, by namespace and name, until it returns false. Only each page is atomic.
func (l *Ledger) Findings(ctx context.Context, query FindingsQuery, visit func(StoredRecord) bool) error {
	s := l.newScan(query.Incarnation, l.keys.findings(query.Kind), query.Namespace)
	s.constraint = query.Constraint
	s.pageSize = min(max(query.PageSize, minPageSize), s.pageSize)
	if s.constraint != "" {
		s.index = l.keys.constraintIndex(query.Kind, s.constraint)
	}
	if from := "[" + query.From; query.From != "" && (s.from == "-" || from > s.from) {
		s.from = from
	}
	var damaged error
	err := l.walk(ctx, s, func(member, value string) bool {
		key, constraint := decodeRecordKey(member)
		if s.constraint != "" {
			key, constraint = decodeKey(member), s.constraint
		}
		stored := StoredRecord{Constraint: constraint, Position: member}
		stored.Findings, damaged = decodeRecord(query.Kind, key, value)
		return damaged == nil && visit(stored)
	})
	if damaged != nil {
		return l.rebuildIfDamaged(ctx, query.Incarnation, damaged)
	}
	return err
}

// countViolatingObjectsScript:
//
//	keys:  keys.constraintIndex for each kind
//	ok:    the sum of their sizes
//	fails: 'damaged'
const countViolatingObjectsScript = checkIncarnation + lengthFunctions + `
local sum = 0
for i = 9, #KEYS do
  local damage = findDamage(KEYS[i])
  if damage then return damage end
  sum = sum + redis.call('ZCARD', KEYS[i])
end
return {'ok', decimal(sum)}
`

// CountViolatingObjects counts the objects of the given kinds on which a constraint has findings.
func (l *Ledger) CountViolatingObjects(ctx context.Context, incarnation, constraint string, kinds []schema.GroupKind) (int, error) {
	keys := make([]string, len(kinds))
	for i, kind := range kinds {
		keys[i] = l.keys.constraintIndex(kind, constraint)
	}
	answer, err := l.run(ctx, countViolatingObjectsScript, incarnation, keys)
	return int(answer.number()), err
}
