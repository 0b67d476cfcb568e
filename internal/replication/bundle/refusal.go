package bundle

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/shardkeeper/shardkeeper/internal/replication"
)

const (
	// An OPA's status keeps maxRefusals, of which the latest maxExplained have their messages.
	maxRefusals, maxExplained = 100, 5
	// wholeBundle is the mark of a Refusal that no part is to blame for.
	wholeBundle = ""
)

// refusalsIn returns what an OPA refuses, from its status and the refusals in its last one. While it keeps failing they add up,
// since it reports only the first stage that fails. Once it has a bundle, only those that this omits remain.
func (b *bundle) refusalsIn(status bundleStatus, earlier []replication.Refusal) (refusals []replication.Refusal) {
	if status.Message == "" && len(earlier) == 0 {
		return nil
	}
	_, latest := b.full.current()
	if latest == nil {
		return earlier
	}
	refusals = status.blame(latest.parts)
	_, omitted := splitName(status.Revision)
	for _, refusal := range earlier {
		current := refusal.Mark == wholeBundle || hasPart(latest.parts, refusal.Mark)
		repeated := slices.ContainsFunc(refusals, func(r replication.Refusal) bool { return r.Mark == refusal.Mark })
		if current && !repeated && (status.Message != "" || hasMark(omitted, refusal.Mark)) {
			refusals = append(refusals, refusal)
		}
	}
	for i := maxExplained; i < len(refusals); i++ {
		refusals[i].Message = ""
	}
	return refusals[:min(len(refusals), maxRefusals)]
}

// blame finds the parts that an OPA's error names, by their file or their root.
func (s bundleStatus) blame(parts []part) (refusals []replication.Refusal) {
	if strings.Contains(s.Message, "specify empty root paths") {
		return []replication.Refusal{{Mark: wholeBundle, Message: truncate(s.Message)}}
	}
	conflicts := rootConflicts(s.Message)
	for _, p := range parts {
		refusal := replication.Refusal{Mark: p.mark, Message: conflicts[strings.Join(p.path, "/")]}
		if p.module != nil {
			if slices.Equal(p.path, []string{"system"}) {
				refusal.Message = cmp.Or(refusal.Message, conflicts["system/main"])
			}
			// OPA puts its own name for the bundle before the file's.
			file := fileOf(p.module)
			inFile := func(cause replication.ErrorDetail) bool { return strings.HasSuffix("/"+cause.Location.File, file) }
			if i := slices.IndexFunc(s.Errors, inFile); i >= 0 {
				refusal.Line, refusal.Message = s.Errors[i].Location.Row, s.Errors[i].Code+": "+s.Errors[i].Message
			} else if strings.Contains(s.Message, file+":") || strings.Contains(s.Message, file+"'") {
				refusal.Message = s.Message
			}
		}
		if refusal.Message = truncate(refusal.Message); refusal.Message != "" {
			refusals = append(refusals, refusal)
		}
	}
	return refusals
}

// rootConflicts reads OPA's list of the roots that overlap those of other bundles, and returns an error for each root.
func rootConflicts(message string) map[string]string {
	head, list, _ := strings.Cut(message, "] (")
	if !strings.Contains(head, "overlapping roots") {
		return nil
	}
	conflicts := map[string]string{}
	for conflict := range strings.SplitSeq(strings.TrimSuffix(list, ")"), ", ") {
		roots := strings.TrimSuffix(strings.TrimPrefix(conflict, "root "), " is in multiple bundles")
		for root := range strings.SplitSeq(roots, " overlaps ") {
			conflicts[strings.Trim(root, "/")] = "another of its bundles owns the path: " + conflict
		}
	}
	return conflicts
}

// refusalsOf returns what the live OPAs of a bundle refuse, by mark.
func refusalsOf(statuses Statuses, bundle string) map[string]replication.Refusal {
	refusals := map[string]replication.Refusal{}
	for _, entry := range statuses.List() {
		for _, refusal := range entry.Refusals {
			if entry.Bundle == bundle && time.Since(entry.At) <= livenessTimeout && refusals[refusal.Mark].Message == "" {
				refusals[refusal.Mark] = refusal
			}
		}
	}
	return refusals
}

// LoadErrors says why OPAs that fetch bundles lack a policy or a data ConfigMap, by the ID of the policy or the Document.
func (s *Server) LoadErrors() map[string]replication.LoadError {
	loadErrs := map[string]replication.LoadError{}
	for _, b := range s.inUse() {
		for id, reason := range s.store.Current().Views[b.view.Name].Excluded {
			loadErrs[id] = *replication.LoadError{Code: replication.InvalidParameter, Message: reason}.ForPolicy(id)
		}
		refusals := refusalsOf(s.statuses, b.view.Name)
		if len(refusals) == 0 {
			continue
		}
		_, latest := b.full.current()
		for i := 0; latest != nil && i < len(latest.parts); i++ {
			p := latest.parts[i]
			refusal, refused := refusals[p.mark]
			if !refused {
				refusal, refused = refusals[wholeBundle]
			}
			loadErr := &replication.LoadError{
				Line: refusal.Line, Code: replication.InvalidParameter,
				Message: "an OPA refuses it in the bundle " + b.view.Name + ": " + cmp.Or(refusal.Message, "see that OPA's log"),
			}
			if p.module != nil {
				loadErr = loadErr.ForPolicy(p.id)
			}
			if refused {
				loadErrs[p.id] = *loadErr
			}
		}
	}
	return loadErrs
}

// inUse returns the bundles that an OPA has asked this replica for, or has reported on to any, in order.
func (s *Server) inUse() (used []*bundle) {
	for name, b := range s.bundles {
		if b.requested.Load() || slices.ContainsFunc(s.statuses.List(), func(e replication.StatusEntry) bool { return e.Bundle == name }) {
			used = append(used, b)
		}
	}
	slices.SortFunc(used, func(x, y *bundle) int { return strings.Compare(x.view.Name, y.view.Name) })
	return used
}
