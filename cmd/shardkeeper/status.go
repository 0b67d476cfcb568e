package main

import (
	"cmp"
	"fmt"
	"io"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/shardkeeper/shardkeeper/internal/api"
)

func newStatusCommand() *cobra.Command {
	var client apiClient
	var format string
	var compare bool
	cmd := &cobra.Command{
		Use:   "status",
		Short: "Show a running pool's totals, workers and problems",
		Long: "Shows a running pool's totals, workers and problems.\n\nExits 2 unless the pool's audit is complete. " +
			"With --compare it exits 1 if a total differs, and 2 if another auditor has not written one for each constraint.",
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			status, err := fetch[api.Status](cmd.Context(), &client, api.StatusPath, nil)
			if err != nil {
				return err
			}
			switch {
			case format != formatTable:
				err = encodeOutput(cmd.OutOrStdout(), format, status)
			case compare:
				printComparison(cmd.OutOrStdout(), status)
			default:
				printStatus(cmd.OutOrStdout(), status)
			}
			switch {
			case err != nil:
				return err
			case !status.Complete:
				return errUnknown
			case compare:
				return comparisonOutcome(status.Constraints)
			}
			return nil
		},
	}
	client.register(cmd.Flags())
	cmd.Flags().BoolVar(&compare, "compare", false, "set each constraint's total beside the one in its status, as Gatekeeper's audit has written it")
	addOutputFlag(cmd.Flags(), &format, formatJSON)
	return cmd
}

func printStatus(out io.Writer, status api.Status) {
	coverage, total := completeness(status.Problems), "not ready"
	if !status.Complete && !status.LastComplete.IsZero() {
		coverage += "; last complete at " + status.LastComplete.Format(time.RFC3339)
	}
	if status.Violations != nil {
		total = strconv.Itoa(*status.Violations) + failures(", with ", status.Errors) + staleMark(status.Stale)
	}
	leader := cmp.Or(status.Leader, "none")
	if status.PoolUnknown {
		leader = "unknown"
	}
	printTable(out, [][]string{{"Audit:", coverage}, {"Violations:", total}, {"Leader:", leader}})

	workers := [][]string{{"WORKER", "SHARDS", "SLICES", "OBJECTS"}}
	for _, w := range status.Workers {
		workers = append(workers, []string{w.ID, strconv.Itoa(w.Shards), strconv.Itoa(w.Slices), strconv.Itoa(w.Objects)})
	}
	kinds := [][]string{{"KIND", "SLICES", "OBJECTS"}}
	for _, k := range status.Kinds {
		kinds = append(kinds, []string{strings.TrimSpace(k.String() + " " + k.Selection.String()), strconv.Itoa(k.Slices), strconv.Itoa(k.Objects) + staleMark(k.Stale)})
	}
	constraints := [][]string{{"CONSTRAINT", "VIOLATIONS"}}
	for _, c := range status.Constraints {
		constraints = append(constraints, []string{c.String(), strconv.Itoa(c.Violations) + failures(", with ", c.Errors) + staleMark(c.Stale)})
	}
	opas := [][]string{{"OPA", "FED BY", "WHOLE", "REVISION", "LAG", "ERROR"}}
	for _, o := range status.OPAs {
		revision := o.Revision[strings.LastIndex(o.Revision, ":")+1:]
		opas = append(opas, []string{
			o.ID, cmp.Or(o.Bundle, "push"), strconv.FormatBool(o.Loaded), cmp.Or(revision, "-"), fmt.Sprintf("%.1fs", o.LagSeconds), cmp.Or(o.Error, "-"),
		})
	}
	for _, rows := range [][][]string{workers, kinds, constraints, opas} {
		if len(rows) > 1 {
			fmt.Fprintln(out)
			printTable(out, rows)
		}
	}
	if len(status.Problems) > 0 {
		fmt.Fprintln(out)
		printProblems(out, status.Problems)
	}
}

func staleMark(stale bool) string {
	if stale {
		return " (stale)"
	}
	return ""
}
