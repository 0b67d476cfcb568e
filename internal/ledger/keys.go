package ledger

import (
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/shardkeeper/shardkeeper/internal/model/object"
	"github.com/shardkeeper/shardkeeper/shard"
)

// keys is the prefix of one pool's keys. Its hash tag keeps them in one Redis Cluster slot.
//
//	meta                hash  format, incarnation, server (the run_id of the Redis that wrote it), term, leader,
//	                          pulse (the leader's last heartbeat), commits, changes (the journal's last number),
//	                          changedAt, announcedAt, migrated (records), previews (the open IDs), findings (the sum of the counts),
//
// fencesSum,
//
//	                          lengths ("on" once they are stored), length:NAME → entries of a key, bytes:NAME → size of a key's
//	                          values (for a constraint's index, of its records), bytes:KEY → size of a constraint's records,
//	                          damage (why the ledger was emptied, until a term begins)
//	plan                hash  revision, plan, planSum, policiesDigest, policies, policiesSum,
//	                          bulletinID and bulletin (the leader's status)
//	fences              hash  shard:ID, stream:STREAM and audit:GROUPKIND → epoch; owner:ID → worker; journal → its size limit;
//	                          feed:STREAM → feed token; whole:STREAM → feed token, once the feed is synced;
//	                          the last two also for STREAM#, with the stream's epoch
//	members             hash  worker → "session heartbeat reportDigest"
//	reports             hash  worker → report
//	chains              hash  worker → number of its session's last commit, and what that has omitted
//	counts              hash  GROUPKIND␀constraint␀class → number of findings
//	findings:GROUPKIND  hash  namespace␀name␀constraint → record
//	objects:GROUPKIND   zset  namespace␀name␀constraint
//	rule:GROUPKIND:KEY  zset  namespace␀name, for the constraint with that key
//	journal             hash  dropped → number, bytes → size, number → the records that one commit changed
//	names               zset  KEY␀kind␀name of constraints, scored by when a plan last had them
//	costs               hash  worker → what each constraint has cost it
//	previews            hash  ID → deadline, ID␀ → request, ID␀worker → result
//	feeds               hash  STREAM or STREAM# → a stamp that changes with each commit
//	feed:STREAM         hash  namespace␀name → "digest\nbody"
//	index:STREAM        zset  namespace␀name
//	log:STREAM          hash  head → number, number → "id operation namespace␀name"
//	feed:STREAM#        hash  namespace␀name → "digest size\ncompressed body", for a partitioned stream
//	index:STREAM#       zset  namespace␀name, scored by its partition and the number of its last change
//	log:STREAM#         hash  epoch, dictionary, head → number, partition → its last number, overflowed → partitions
//	lastgood            hash  a key of a ConfigMap → its last text that loaded
//	opas                hash  OPA → "expiry time status"
//	trend               hash  see package trend
//	notifications       hash  see package notify
//
// A STREAM is a kind with its version, followed by its selection key if it has one. A class is an enforcement action,
// followed by errorSuffix for a failed evaluation.
type keys string

func newKeys(pool string) keys { return keys("shardkeeper:{" + pool + "}:") }

// common starts every script's keys, in the order in which prelude names them.
func (k keys) common() []string {
	return k.named("", "meta", "plan", "fences", "members", "reports", "chains", "counts", "feeds")
}

func (k keys) findings(kind schema.GroupKind) []string {
	return k.named(":"+kind.String(), "findings", "objects")
}

// constraintIndex lets a page of one constraint's findings skip those of the others.
func (k keys) constraintIndex(kind schema.GroupKind, constraint string) string {
	return string(k) + "rule:" + kind.String() + ":" + constraint
}

func (k keys) feed(name string) []string { return k.named(":"+name, "feed", "index", "log") }

// others returns the keys that are neither common nor have a stored length. The pool does without them if they are lost.
func (k keys) others() []string {
	return k.named("", "names", "costs", "previews", "lastgood", "opas", string(TrendStore), string(NotificationStore))
}

// single returns the one key with a name, as a script's list of keys.
func (k keys) single(name string) []string { return []string{string(k) + name} }

// channel is the name of the pool's Pub/Sub channel, not of a key. Each worker also has one: this name, a colon and its ID.
func (k keys) channel() string { return string(k) + "news" }

func (k keys) named(suffix string, names ...string) []string {
	for i, name := range names {
		names[i] = string(k) + name + suffix
	}
	return names
}

// journalFence is set while changes to findings are journalled. It holds the most bytes to keep.
const journalFence = "journal"

func shardFence(id shard.ID) string           { return "shard:" + strconv.Itoa(int(id)) }
func ownerField(id shard.ID) string           { return "owner:" + strconv.Itoa(int(id)) }
func streamFence(name string) string          { return "stream:" + name }
func auditFence(kind schema.GroupKind) string { return "audit:" + kind.String() }
func feedFence(name string) string            { return "feed:" + name }
func syncedFence(name string) string          { return "whole:" + name }

// separator sorts before every other byte, so joined names sort as their parts do.
const separator = "\x00"

func encodeKey(key object.Key) string { return key.Namespace + separator + key.Name }

func decodeKey(member string) object.Key {
	namespace, name, _ := strings.Cut(member, separator)
	return object.Key{Namespace: namespace, Name: name}
}

// decodeRecordKey parses a field of a findings hash.
func decodeRecordKey(field string) (key object.Key, constraint string) {
	i := strings.LastIndex(field, separator)
	return decodeKey(field[:max(i, 0)]), field[i+1:]
}

// lexRange is a range of an index, in ZRANGEBYLEX's terms.
type lexRange struct{ from, to string }

// namespaceRange returns the members of one namespace, or all members if it is empty.
func namespaceRange(namespace string) lexRange {
	if namespace == "" {
		return lexRange{from: "-", to: "+"}
	}
	return lexRange{from: "[" + namespace + separator, to: "(" + namespace + "\x01"}
}
