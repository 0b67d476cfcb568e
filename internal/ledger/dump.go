package ledger

import (
	"crypto/sha1"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"k8s.io/utils/third_party/forked/golang/btree"
)

// Dump is the part of an embedded ledger that is worth keeping across a restart. Keys are named without their prefix.
//
// It has no feeds. They can be listed again, and may hold the contents of Secrets.
type Dump struct {
	Hashes  map[string]map[string]string
	Indexes map[string][]string
	// Names is the zset of that name.
	Names map[string]float64
}

// isDumped takes the name of a key.
func isDumped(name string) bool {
	family, _, _ := strings.Cut(name, ":")
	return slices.Contains([]string{
		"meta", "plan", "counts", "findings", "objects", "rule", "journal", "names", "lastgood", string(TrendStore),
		string(NotificationStore),
	}, family)
}

// Writes changes when a commit, a plan or a store has changed what a Dump holds. The ledger must be embedded.
func (l *Ledger) Writes() string {
	return fmt.Sprint(l.embedded.HGet(l.keys.single("meta")[0], "commits"), " ", l.storeWrites.Load())
}

// Dump returns an embedded ledger's content at one moment.
func (l *Ledger) Dump() Dump {
	l.paused.Lock()
	defer l.paused.Unlock()
	d := Dump{Hashes: map[string]map[string]string{}, Indexes: map[string][]string{}}
	for _, key := range l.embedded.Keys() {
		if name := strings.TrimPrefix(key, string(l.keys)); name == "names" {
			d.Names, _ = l.embedded.SortedSet(key)
		} else if isDumped(name) {
			fields, _ := l.embedded.HKeys(key)
			d.Hashes[name] = make(map[string]string, len(fields))
			for _, field := range fields {
				d.Hashes[name][field] = l.embedded.HGet(key, field)
			}
		}
	}
	l.indexes.mu.Lock()
	defer l.indexes.mu.Unlock()
	for key, tree := range l.indexes.trees {
		if name := strings.TrimPrefix(key, string(l.keys)); isDumped(name) {
			d.Indexes[name] = lexRange{from: "-", to: "+"}.members(tree, tree.Len())
		}
	}
	// The processes are gone when this is restored, and so are their fences and the feeds.
	maps.DeleteFunc(d.Hashes["meta"], func(field, _ string) bool {
		prefix, key, _ := strings.Cut(field, ":")
		aboutFeed := (prefix == "length" || prefix == "bytes") && (key == "feeds" || strings.Contains(key, ":")) && !isDumped(key)
		return aboutFeed || slices.Contains([]string{"term", "leader", "pulse", "fencesSum", "previews"}, field)
	})
	return d
}

// Plan returns the encoded plan, or nil.
func (d Dump) Plan() []byte { return []byte(d.Hashes["plan"]["plan"]) }

// SetPlan replaces the plan of a Dump that has one.
func (d Dump) SetPlan(plan []byte) {
	d.Hashes["plan"]["plan"], d.Hashes["plan"]["planSum"] = string(plan), fmt.Sprintf("%x", sha1.Sum(plan))
}

// Restore fills an embedded ledger that has not been used. The Dump's plan must not name any feed or worker.
func (l *Ledger) Restore(d Dump) error {
	if format := d.Hashes["meta"]["format"]; format != "" && format != Format {
		return laterFormatError(format)
	}
	for name, hash := range d.Hashes {
		for field, value := range hash {
			l.embedded.HSet(string(l.keys)+name, field, value)
		}
	}
	for name, members := range d.Indexes {
		tree := btree.NewOrdered[string](btreeDegree)
		for _, member := range members {
			tree.ReplaceOrInsert(member)
		}
		l.indexes.trees[string(l.keys)+name] = tree
	}
	for member, score := range d.Names {
		if _, err := l.embedded.ZAdd(l.keys.single("names")[0], score, member); err != nil {
			return err
		}
	}
	// Without its fence, the next plan would mark the journal as beginning again.
	if d.Hashes["meta"]["changes"] != "" {
		l.embedded.HSet(l.keys.single("fences")[0], journalFence, strconv.Itoa(l.limits.journalBytes))
	}
	return nil
}
