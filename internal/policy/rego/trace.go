package rego

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/open-policy-agent/opa/v1/ast"
	"github.com/open-policy-agent/opa/v1/topdown"
	"github.com/open-policy-agent/opa/v1/topdown/print"

	"github.com/shardkeeper/shardkeeper/internal/policy/engine"
)

// Limits on the output of one trace, and on its errors.
const (
	maxTraceLines     = 200
	maxTraceLineBytes = 16 << 10
)

// Trace implements engine.Tracer. The Program that decides verdicts has no print statements, so this compiles another.
func (e evaluator) Trace(ctx context.Context, input *engine.Input, reads *engine.Reads, withOutput bool, trace *engine.Trace) {
	p := e.Program
	if withOutput && e.prints {
		if printing, err := e.withPrint(); err == nil {
			p = printing
		} else {
			trace.Errors = append(trace.Errors, fmt.Sprintf("%v; print is left out", err))
		}
	}
	term := ast.ObjectTerm(field("review", reviewTerm(input, nil)), field("parameters", e.parameters))
	store := input.Inventory.NewStore()
	var ignored []topdown.Error
	err := p.newQuery(ctx, p.query, term, store).WithPrintHook(printHook{trace}).WithBuiltinErrorList(&ignored).
		Iter(p.withCallRunner(ctx), func(topdown.QueryResult) error { return nil })
	if err != nil {
		trace.Errors = appendLine(trace.Errors, err.Error())
	}
	for _, failed := range ignored {
		if line := failed.Error() + "; the call is undefined"; !slices.Contains(trace.Errors, line) {
			trace.Errors = appendLine(trace.Errors, line)
		}
	}
	if !withOutput {
		trace.Withheld, trace.Errors = e.prints || len(trace.Errors) > 0, nil
	}

	trace.Inventory, trace.Read = store.ValuesRead(), store.PathsRead()
	if len(reads.Joins) > 0 {
		if candidates, _, ok := input.Inventory.Candidates(ctx, reads.Joins, term); ok {
			trace.Inventory = candidates.Values()
		}
	}
}

type printHook struct{ trace *engine.Trace }

func (h printHook) Print(at print.Context, text string) error {
	h.trace.Output = appendLine(h.trace.Output, fmt.Sprintf("%s:%d: %s", at.Location.File, at.Location.Row, text))
	return nil
}

func appendLine(lines []string, line string) []string {
	switch {
	case len(lines) > maxTraceLines:
		return lines
	case len(lines) == maxTraceLines:
		line = fmt.Sprintf("… the rest is left out, after the limit of %d lines", maxTraceLines)
	case len(line) > maxTraceLineBytes:
		line = strings.ToValidUTF8(line[:maxTraceLineBytes], "") + "…"
	}
	return append(lines, line)
}
