package cli

import (
	"fmt"
	"io"
	"os"
	"unicode"
	"unicode/utf8"

	"golang.org/x/term"
)

// EscapeIfTerminal keeps text in any format from steering a terminal. A file or a pipe gets the exact text.
func EscapeIfTerminal(out io.Writer) io.Writer {
	if file, isFile := out.(*os.File); isFile && term.IsTerminal(int(file.Fd())) {
		return &escaper{out: out}
	}
	return out
}

// escaper writes control characters as JSON does, so that JSON keeps its meaning. It passes on newlines and tabs.
type escaper struct {
	out io.Writer
	// pending is the start of a character that the next write completes.
	pending []byte
}

func (e *escaper) Write(text []byte) (int, error) {
	e.pending = append(e.pending, text...)
	safe := make([]byte, 0, len(e.pending))
	for utf8.FullRune(e.pending) {
		r, size := utf8.DecodeRune(e.pending)
		if e.pending = e.pending[size:]; steersTerminal(r) && r != '\n' && r != '\t' {
			safe = fmt.Appendf(safe, `\u%04x`, r)
		} else {
			safe = utf8.AppendRune(safe, r)
		}
	}
	if _, err := e.out.Write(safe); err != nil {
		return 0, err
	}
	return len(text), nil
}

func steersTerminal(r rune) bool {
	return unicode.IsControl(r) || unicode.In(r, unicode.Bidi_Control, unicode.Zl, unicode.Zp)
}
