package ledger

import (
	"context"
	"net"
	"strconv"
	"strings"
	"sync"

	"github.com/alicebob/miniredis/v2"
	"github.com/alicebob/miniredis/v2/server"
	"github.com/redis/go-redis/v9"
	"k8s.io/utils/third_party/forked/golang/btree"
)

const btreeDegree = 32

// NewEmbedded returns a ledger in this process's memory. It opens no socket.
func NewEmbedded() *Ledger {
	embedded := miniredis.NewMiniRedis()
	indexes := &embeddedIndexes{prefix: string(newKeys(DefaultPool)), trees: map[string]*btree.BTree[string]{}}
	client := redis.NewClient(&redis.Options{
		Dialer: func(context.Context, string, string) (net.Conn, error) {
			// The server exists only once it has been dialled.
			connection, err := embedded.Dial()
			if err == nil {
				embedded.Server().SetPreHook(indexes.handle)
			}
			return connection, err
		},
		DisableIdentity:          true,
		ReadTimeout:              -1,
		WriteTimeout:             -1,
		MaintNotificationsConfig: noMaintenance(),
	})
	return newLedger(DefaultPool, &connection{current: client, embedded: embedded, indexes: indexes})
}

// embeddedIndexes holds the zsets that are read by name, in place of miniredis, which would sort a whole zset for each page.
// Only scripts use them, and miniredis runs one at a time.
type embeddedIndexes struct {
	prefix string

	mu    sync.Mutex
	trees map[string]*btree.BTree[string]
}

// holds is false for the log of partitions, which is read by score.
func (x *embeddedIndexes) holds(key string) bool {
	family, _, _ := strings.Cut(strings.TrimPrefix(key, x.prefix), ":")
	return family == "objects" || family == "rule" || (family == "index" && !strings.HasSuffix(key, PartitionsID("")))
}

// handle answers a command on an index, in the one form in which the scripts send it. It reports false for other keys.
func (x *embeddedIndexes) handle(peer *server.Peer, command string, args ...string) bool {
	if len(args) == 0 || !x.holds(args[0]) {
		return false
	}
	x.mu.Lock()
	defer x.mu.Unlock()
	key, tree := args[0], x.trees[args[0]]
	if tree == nil {
		tree = btree.NewOrdered[string](btreeDegree)
	}
	before := tree.Len()
	switch {
	case command == "ZADD" && len(args) == 3 && args[1] == "0":
		// Without a copy, a member would keep the buffer that it came in.
		tree.ReplaceOrInsert(strings.Clone(args[2]))
		peer.WriteInt(tree.Len() - before)
	case command == "ZREM" && len(args) == 2:
		tree.Delete(args[1])
		peer.WriteInt(before - tree.Len())
	case command == "ZCARD":
		peer.WriteInt(before)
	case command == "UNLINK" && len(args) == 1:
		tree.Clear(false)
		peer.WriteInt(min(before, 1))
	case command == "ZRANGEBYLEX" && len(args) == 3:
		peer.WriteStrings(lexRange{from: args[1], to: args[2]}.members(tree, before))
	case command == "ZRANGEBYLEX" && len(args) == 6 && args[4] == "0":
		limit, _ := strconv.Atoi(args[5])
		peer.WriteStrings(lexRange{from: args[1], to: args[2]}.members(tree, limit))
	default:
		peer.WriteError("ERR the embedded ledger does not have this form of " + command)
	}
	if x.trees[key] = tree; tree.Len() == 0 {
		delete(x.trees, key)
	}
	return true
}

// members returns the first members of a tree that are in the range.
func (r lexRange) members(tree *btree.BTree[string], limit int) (found []string) {
	from, to := r.from[1:], r.to[1:]
	tree.AscendGreaterOrEqual(from, func(member string) bool {
		if len(found) == limit || (r.to != "+" && member > to) || (r.to[0] == '(' && member == to) {
			return false
		}
		if r.from[0] != '(' || member != from {
			found = append(found, member)
		}
		return true
	})
	return found
}
