package main

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/spf13/cobra"

	"github.com/shardkeeper/shardkeeper/internal/api"
	"github.com/shardkeeper/shardkeeper/internal/api/format"
	"github.com/shardkeeper/shardkeeper/internal/model/finding"
	"github.com/shardkeeper/shardkeeper/internal/util/loop"
)

// eventBatch is the most events that wait for a bookmark before they are printed.
const eventBatch = 1000

// historyReader prints a pool's events.
type historyReader struct {
	client *apiClient
	query  url.Values
	watch  bool
	out    *bufio.Writer
	writer format.Writer[finding.Event]
	stderr io.Writer

	pending          []finding.Event
	opened, resolved int
	// missed holds the gaps in the history, and coverage is the pool's at the last bookmark.
	missed   []finding.Problem
	coverage *finding.Coverage
}

func (v *violationsCommand) history(cmd *cobra.Command) error {
	h := &historyReader{client: &v.client, query: v.filter.Values(), watch: v.watch, out: bufio.NewWriter(cmd.OutOrStdout()), stderr: cmd.ErrOrStderr()}
	var err error
	switch {
	case v.limit > 0 || v.output.groupBy != ungrouped:
		return errors.New("--limit and --group-by have no use with --since or --watch")
	case v.watch && v.output.format == format.JSON:
		return errors.New("--watch has no end for one JSON document; use -o jsonl")
	case v.output.format == formatTable:
		h.writer = &eventTable{out: h.out}
	default:
		if h.writer, err = format.Events(h.out, v.output.format); err != nil {
			return err
		}
	}
	if v.since != "" {
		if _, err := api.ParseSince(v.since, time.Now()); err != nil {
			return fmt.Errorf("--%w", err)
		}
		h.query.Set("since", v.since)
	}
	if v.event != "" {
		h.query.Set("event", v.event)
	}
	if err := h.follow(cmd.Context()); err != nil {
		return err
	}
	problems := finding.SortProblems(slices.Concat(h.missed, problemsOf(h.coverage.Complete, h.coverage.Problems)))
	if err := cmp.Or(h.writer.Close(format.Summary{Problems: problems}), h.out.Flush()); err != nil {
		return err
	}
	return conclude(h.stderr, fmt.Sprintf("%d opened, %d resolved", h.opened, h.resolved), problems)
}

// follow returns nil only after a bookmark. A watch that has had one outlives its connection.
func (h *historyReader) follow(ctx context.Context) error {
	if !h.watch {
		return h.read(ctx)
	}
	h.query.Set("watch", "true")
	for failures := 0; ; {
		before := h.coverage
		err := h.read(ctx)
		_, refused := errors.AsType[refusalError](err)
		switch {
		case h.coverage == nil || refused:
			return err
		case ctx.Err() != nil:
			return nil //nolint:nilerr // An interrupt is how a watch ends.
		case h.coverage != before:
			failures = 0
		}
		if failures++; err != nil && failures == 1 {
			h.setCoverage(finding.CoverageOf([]finding.Problem{finding.Gap(finding.Interrupted, finding.Component("watch"), "it will resume once the pool answers: %s", withoutPasswords(err.Error()))}))
		}
		if !loop.Sleep(ctx, loop.Backoff(failures, 100*time.Millisecond, 5*time.Second)) {
			return nil
		}
	}
}

// read takes one answer, which must end with a bookmark, and leaves the query ready for the next.
func (h *historyReader) read(ctx context.Context) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	patience := h.client.timeout + api.BookmarkInterval
	silence := time.AfterFunc(patience, func() { cancel(errors.New("the pool has fallen silent (--request-timeout)")) })
	defer silence.Stop()
	answer, err := h.client.open(ctx, api.HistoryPath, h.query, nil)
	if err != nil {
		return err
	}
	defer answer.Close()
	for decoder, whole := json.NewDecoder(answer), false; ; {
		var event finding.Event
		silence.Reset(patience)
		err := decoder.Decode(&event)
		silence.Stop()
		switch {
		case errors.Is(err, io.EOF) && whole:
			return nil
		case err != nil:
			return cmp.Or(h.flush(), fmt.Errorf("the history was cut short: %w", cmp.Or(context.Cause(ctx), err)))
		case event.Cursor == "":
			return h.client.foreign(http.StatusOK)
		}
		if err := h.take(event); err != nil {
			return err
		}
		whole = event.Coverage != nil
	}
}

func (h *historyReader) take(event finding.Event) error {
	h.query.Del("since")
	h.query.Set("after", event.Cursor)
	switch event.Type {
	case finding.Opened:
		h.opened++
	case finding.Resolved:
		h.resolved++
	case finding.Missed:
		h.missed = append(h.missed, finding.Gap(finding.Interrupted, finding.Component("history"), "at %s: %s", event.Time.Format(time.RFC3339), event.Reason))
	default:
	}
	if event.Coverage != nil {
		defer h.setCoverage(*event.Coverage)
	} else if h.pending = append(h.pending, event); len(h.pending) < eventBatch {
		return nil
	}
	return h.flush()
}

func (h *historyReader) flush() error {
	err := cmp.Or(h.writer.Write(h.pending), h.out.Flush())
	if h.pending = nil; err != nil {
		return refusalError{err}
	}
	return nil
}

// setCoverage tells a watcher of new problems, since silence would otherwise read as no news.
func (h *historyReader) setCoverage(next finding.Coverage) {
	last := cmp.Or(h.coverage, &finding.Coverage{Complete: true})
	if h.coverage = &next; !h.watch {
		return
	}
	printProblems(h.stderr, slices.DeleteFunc(slices.Clone(next.Problems), func(p finding.Problem) bool { return slices.Contains(last.Problems, p) }))
	if next.Complete && !last.Complete {
		fmt.Fprintln(h.stderr, "the pool is complete again")
	}
}

// eventTable is a table without an end. Its columns only widen.
type eventTable struct {
	out    io.Writer
	widths []int
}

func (t *eventTable) Write(events []finding.Event) error {
	var rows [][]string
	if t.widths == nil && len(events) > 0 {
		rows = [][]string{append([]string{"TIME", "EVENT"}, findingColumns()...)}
		t.widths = make([]int, len(rows[0]))
	}
	for _, event := range events {
		cells := []string{"-", "-", cmp.Or(event.Kind, "-"), "-", "-", event.Reason}
		if event.Finding != nil {
			cells = findingRow(*event.Finding)
		}
		rows = append(rows, append([]string{event.Time.Format(time.RFC3339), string(event.Type)}, cells...))
	}
	for _, row := range rows {
		for i := range row {
			row[i] = printable(row[i])
			t.widths[i] = max(t.widths[i], utf8.RuneCountInString(row[i]))
		}
	}
	for _, row := range rows {
		for i := range row[:len(row)-1] {
			row[i] = fmt.Sprintf("%-*s", t.widths[i], row[i])
		}
		fmt.Fprintln(t.out, strings.Join(row, "  "))
	}
	return nil
}

func (*eventTable) Close(format.Summary) error { return nil }
