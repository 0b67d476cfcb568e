package ledger

import (
	"context"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/shardkeeper/shardkeeper/internal/util/loop"
	"github.com/shardkeeper/shardkeeper/shard"
)

// Topic is a kind of change.
type Topic string

// The changes that the ledger announces.
const (
	TopicPlan     Topic = "plan"
	TopicMembers  Topic = "members"
	TopicFeeds    Topic = "feeds"
	TopicPreviews Topic = "previews"
)

// Listen notifies after each change on the topics, until ctx ends. A notification may get lost, so callers must also poll.
func (l *Ledger) Listen(ctx context.Context, notifier loop.Notifier, topics ...Topic) {
	if l.embedded != nil {
		defer l.listeners.add(&listener{notifier: notifier, topics: topics})()
		<-ctx.Done()
		return
	}
	l.subscribe(ctx, l.keys.channel(), func(message string) {
		if slices.Contains(topics, Topic(message)) {
			notifier.Notify()
		}
	})
}

// ListenForPartitions calls changed after each commit to partitions that a worker owns, until ctx ends. Each worker has a
// channel of its own, so that a change wakes only one. A notification may get lost, so callers must also poll.
func (l *Ledger) ListenForPartitions(ctx context.Context, worker string, changed func(stream string, partitions []shard.ID)) {
	// An embedded ledger has one worker, and so no partitions.
	if l.embedded == nil {
		l.subscribe(ctx, l.keys.channel()+":"+worker, func(message string) {
			stream, partitions, _ := strings.Cut(message, " ")
			changed(stream, parseShards(strings.Fields(partitions)))
		})
	}
}

func (l *Ledger) subscribe(ctx context.Context, channel string, receive func(message string)) {
	client, err := l.client(ctx)
	for ; err != nil; client, err = l.client(ctx) {
		if !loop.Sleep(ctx, time.Second) {
			return
		}
	}
	subscription := client.Subscribe(ctx, channel)
	defer context.AfterFunc(ctx, func() { _ = subscription.Close() })()
	for message := range subscription.Channel() {
		receive(message.Payload)
	}
}

// listeners replaces Pub/Sub for the embedded ledger, whose unbuffered connections could stall a publisher.
type listeners struct {
	mu  sync.Mutex
	all []*listener
}

type listener struct {
	notifier loop.Notifier
	topics   []Topic
}

func (ls *listeners) add(added *listener) (remove func()) {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	ls.all = append(ls.all, added)
	return func() {
		ls.mu.Lock()
		defer ls.mu.Unlock()
		ls.all = slices.DeleteFunc(ls.all, func(l *listener) bool { return l == added })
	}
}

func (ls *listeners) notify(topic Topic) {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	for _, l := range ls.all {
		if slices.Contains(l.topics, topic) {
			l.notifier.Notify()
		}
	}
}
