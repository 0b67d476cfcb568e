package main

import (
	"fmt"
	"io"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"
)

// quantity is a number with its unit.
type quantity struct {
	value float64
	unit  string
}

func cpuSeconds(d time.Duration) quantity   { return quantity{d.Seconds(), "CPU-s"} }
func seconds(d time.Duration) quantity      { return quantity{d.Seconds(), "s"} }
func milliseconds(d time.Duration) quantity { return quantity{d.Seconds() * 1000, "ms"} }
func mebibytes(n int64) quantity            { return quantity{float64(n) / (1 << 20), "MiB"} }

func count[N int | float64](n N) quantity { return quantity{float64(n), ""} }

func ratio[N ~int | ~int64 | ~float64](a, b N) quantity {
	return quantity{float64(a) / float64(b), "×"}
}

func percent[N ~int | ~int64](part, whole N) quantity {
	return quantity{100 * float64(part) / float64(whole), "%"}
}

// String keeps three significant digits, and every digit before the point.
func (q quantity) String() string {
	text := strconv.FormatFloat(q.value, 'g', 3, 64)
	if math.Abs(q.value) >= 100 {
		text = strconv.FormatFloat(q.value, 'f', 0, 64)
	}
	return strings.TrimSpace(text + " " + q.unit)
}

// target is a bound on a figure, in the figure's unit.
type target struct {
	bound   float64
	isFloor bool
}

func atMost(bound float64) *target  { return &target{bound: bound} }
func atLeast(bound float64) *target { return &target{bound: bound, isFloor: true} }

func (t *target) evaluate(q quantity) string {
	if t == nil {
		return ""
	}
	sign := "≤"
	met := q.value <= t.bound
	if t.isFloor {
		sign = "≥"
		met = q.value >= t.bound
	}
	verdict := "MISSED"
	if met {
		verdict = "met"
	}
	return fmt.Sprintf("%s %s: %s", sign, quantity{t.bound, q.unit}, verdict)
}

// measurement is a row of the table.
type measurement struct {
	measure string
	quantity
	target *target
}

func (r *scenarioRun) record(measure string, q quantity) { r.recordAgainst(measure, q, nil) }

func (r *scenarioRun) recordAgainst(measure string, q quantity, target *target) {
	r.measurements = append(r.measurements, measurement{measure, q, target})
}

// printRow has fixed widths, so that each scenario can be printed as it ends.
func printRow(out io.Writer, scenario, measure, value, target string) {
	fmt.Fprintln(out, strings.TrimRight(fmt.Sprintf("%-12s %-64s %13s  %s", scenario, measure, value, target), " "))
}

func printHeading(out io.Writer) { printRow(out, "SCENARIO", "MEASURE", "FIGURE", "TARGET") }

// printMeasurements prints the median of each figure. Every run of a scenario records the same measures, in the same order.
func printMeasurements(out io.Writer, scenario string, runs [][]measurement) {
	for i, m := range runs[0] {
		values := make([]float64, len(runs))
		for run := range runs {
			values[run] = runs[run][i].value
		}
		slices.Sort(values)
		m.value = values[len(values)/2]
		verdict := m.target.evaluate(m.quantity)
		if least, most := values[0], values[len(values)-1]; least != most {
			verdict = strings.TrimSpace(fmt.Sprintf("%s (%s to %s)", verdict, count(least), count(most)))
		}
		printRow(out, scenario, m.measure, m.String(), verdict)
	}
}

// percentile needs at least one sample.
func percentile(samples []time.Duration, p int) time.Duration {
	return slices.Sorted(slices.Values(samples))[(len(samples)*p+99)/100-1]
}
