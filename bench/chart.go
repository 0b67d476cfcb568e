package main

import (
	"bytes"
	"fmt"
	"html"
	"os"
	"time"
)

// The chart's dimensions, in pixels.
const (
	chartWidth  = 760
	labelWidth  = 240
	longestBar  = 420
	rowHeight   = 30
	titleHeight = 44
)

type bar struct {
	label string
	cpu   time.Duration
}

// writeChart draws an SVG bar chart. The first bar is the baseline, and is grey.
func writeChart(path, title string, bars []bar) error {
	var most time.Duration
	for _, b := range bars {
		most = max(most, b.cpu)
	}
	var svg bytes.Buffer
	fmt.Fprintf(&svg, `<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" font-family="sans-serif" font-size="14">`+"\n",
		chartWidth, titleHeight+rowHeight*len(bars)+10)
	fmt.Fprintf(&svg, `<rect width="100%%" height="100%%" fill="white"/><text x="12" y="26" font-weight="bold">%s</text>`+"\n",
		html.EscapeString(title))
	fill := "#8c959f"
	for i, b := range bars {
		top := titleHeight + rowHeight*i
		length := longestBar * b.cpu.Seconds() / most.Seconds()
		fmt.Fprintf(&svg, `<text x="%d" y="%d" text-anchor="end">%s</text>`, labelWidth-8, top+15, html.EscapeString(b.label))
		fmt.Fprintf(&svg, `<rect x="%d" y="%d" width="%.1f" height="20" fill="%s"/>`, labelWidth, top, length, fill)
		fmt.Fprintf(&svg, `<text x="%.1f" y="%d">%s</text>`+"\n", labelWidth+length+6, top+15, cpuSeconds(b.cpu))
		fill = "#0969da"
	}
	svg.WriteString("</svg>\n")
	return os.WriteFile(path, svg.Bytes(), 0o644)
}
