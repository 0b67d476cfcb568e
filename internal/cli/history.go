package cli

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/url"
	"slices"
	"time"

	"github.com/shardkeeper/shardkeeper/internal/api"
	"github.com/shardkeeper/shardkeeper/internal/api/client"
	"github.com/shardkeeper/shardkeeper/internal/api/format"
	"github.com/shardkeeper/shardkeeper/internal/model/finding"
	"github.com/shardkeeper/shardkeeper/internal/util/loop"
)

// maxPendingEvents is the most events that are held back until the next bookmark. Batches keep a table's columns aligned.
const maxPendingEvents = 1000

// historyPrinter prints a pool's events.
type historyPrinter struct {
	client *client.Client
	// query is updated after each event, so that the next request resumes there.
	query  url.Values
	watch  bool
	output Output
	out    *bufio.Writer
	writer format.Writer[finding.Event]
	stderr io.Writer

	pending          []finding.Event
	writeErr         error
	opened, resolved int
	// missed has a gap for each place where the history lacks events.
	missed []finding.Problem
	// coverage is from the last bookmark. It is nil before the first.
	coverage *finding.Coverage
}

func (v *Violations) history(ctx context.Context, streams Streams) error {
	out := bufio.NewWriter(streams.Out)
	h := &historyPrinter{client: &v.Client, query: v.Filter.Values(), watch: v.Watch, output: v.Output, out: out, stderr: streams.Err}
	var err error
	switch {
	case v.Limit > 0 || v.Output.GroupBy != Ungrouped || v.Output.sorts():
		return errors.New("--limit, --group-by and --sort-by have no use with --since or --watch")
	case v.Watch && v.Output.Format == format.JSON:
		return errors.New("--watch has no end for one JSON document; use -o jsonl")
	case v.Output.Format == Table:
		h.writer = &eventTable{out: h.out}
	default:
		if h.writer, err = format.Events(h.out, v.Output.Format); err != nil {
			return err
		}
	}
	if v.Since != "" {
		if _, err := api.ParseSince(v.Since, time.Now()); err != nil {
			return fmt.Errorf("--%w", err)
		}
		h.query.Set("since", v.Since)
	}
	if v.Event != "" {
		h.query.Set("event", v.Event)
	}
	if err := h.follow(ctx); err != nil {
		return err
	}
	problems := finding.SortProblems(slices.Concat(h.missed, withGapIfIncomplete(h.coverage.Complete, h.coverage.Problems)))
	if err := cmp.Or(h.writer.Close(format.Summary{Problems: problems}), h.out.Flush()); err != nil {
		return err
	}
	return conclude(h.stderr, fmt.Sprintf("%d opened, %d resolved", h.opened, h.resolved), problems)
}

// follow returns nil only after a bookmark. Once a watch has had a bookmark, it reconnects until it is interrupted.
func (h *historyPrinter) follow(ctx context.Context) error {
	if !h.watch {
		return h.read(ctx)
	}
	h.query.Set("watch", "true")
	for failures := 1; ; failures++ {
		before := h.coverage
		err := h.read(ctx)
		switch {
		case h.coverage == nil || h.writeErr != nil || client.IsPermanent(err):
			return err
		case ctx.Err() != nil:
			return nil //nolint:nilerr // An interrupt is how a watch ends.
		case h.coverage != before:
			// This connection has delivered a bookmark, so the backoff starts again.
			failures = 1
		}
		if err != nil && failures == 1 {
			h.setCoverage(finding.Coverage{Problems: []finding.Problem{finding.Gap(finding.Interrupted, finding.Component("watch"),
				"it will resume once the pool answers: %s", withoutPasswords(err.Error()))}})
		}
		if !loop.Sleep(ctx, loop.Backoff(failures, 100*time.Millisecond, 5*time.Second)) {
			return nil
		}
	}
}

// read prints the events of one response, even if that is cut short.
func (h *historyPrinter) read(ctx context.Context) error {
	err := h.client.History(ctx, h.query, h.handle)
	if len(h.pending) > 0 {
		return cmp.Or(h.flush(), err)
	}
	return err
}

func (h *historyPrinter) handle(event finding.Event) error {
	h.query.Del("since")
	h.query.Set("after", event.Cursor)
	if event.Finding != nil && h.output.hides(*event.Finding) {
		return nil
	}
	switch event.Type {
	case finding.Opened:
		h.opened++
	case finding.Resolved:
		h.resolved++
	case finding.Missed:
		h.missed = append(h.missed,
			finding.Gap(finding.Interrupted, finding.Component("history"), "at %s: %s", event.Time.Format(time.RFC3339), event.Reason))
	default:
	}
	if event.Coverage != nil {
		defer h.setCoverage(*event.Coverage)
	} else if h.pending = append(h.pending, event); len(h.pending) < maxPendingEvents {
		return nil
	}
	return h.flush()
}

func (h *historyPrinter) flush() error {
	h.writeErr = cmp.Or(h.writer.Write(h.pending), h.out.Flush())
	h.pending = nil
	return h.writeErr
}

// setCoverage prints new problems during a watch. Otherwise a pool that has stopped auditing would look like a quiet one.
func (h *historyPrinter) setCoverage(next finding.Coverage) {
	last := cmp.Or(h.coverage, &finding.Coverage{Complete: true})
	h.coverage = &next
	if !h.watch {
		return
	}
	wasPrinted := func(p finding.Problem) bool { return slices.Contains(last.Problems, p) }
	printProblems(h.stderr, slices.DeleteFunc(slices.Clone(next.Problems), wasPrinted))
	if next.Complete && !last.Complete {
		fmt.Fprintln(h.stderr, "the pool is complete again")
	}
}
