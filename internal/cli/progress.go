package cli

import (
	"fmt"
	"io"
	"os"

	"golang.org/x/term"
)

const eraseLine = "\r\x1b[K"

// progress keeps one line up to date on a terminal, and writes nothing elsewhere.
type progress struct {
	// terminal is nil if the output is not a terminal.
	terminal *os.File
	shown    bool
}

func newProgress(out io.Writer) *progress {
	if file, isFile := out.(*os.File); isFile && term.IsTerminal(int(file.Fd())) && os.Getenv("TERM") != "dumb" {
		return &progress{terminal: file}
	}
	return &progress{}
}

func (p *progress) show(text string) {
	if p.terminal == nil {
		return
	}
	// A line that wraps could not be erased.
	if width, _, err := term.GetSize(int(p.terminal.Fd())); err == nil && width > 0 {
		text = text[:min(len(text), width-1)]
	}
	fmt.Fprint(p.terminal, eraseLine, text)
	p.shown = true
}

func (p *progress) clear() {
	if p.shown {
		fmt.Fprint(p.terminal, eraseLine)
		p.shown = false
	}
}
