package format

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"

	"github.com/shardkeeper/shardkeeper/internal/model/finding"
)

func newEncoder(out io.Writer) *json.Encoder {
	encoder := json.NewEncoder(out)
	encoder.SetEscapeHTML(false)
	return encoder
}

// linesWriter writes JSON Lines.
type linesWriter[Item any] struct{ out io.Writer }

func (w linesWriter[Item]) Write(items []Item) error {
	encoder := newEncoder(w.out)
	for _, item := range items {
		if err := encoder.Encode(item); err != nil {
			return err
		}
	}
	return nil
}

func (linesWriter[Item]) Close(Summary) error { return nil }

// jsonWriter writes one document in the shape of the API's pages, with an item on each line.
type jsonWriter[Item any] struct {
	out     io.Writer
	written int
}

const jsonStart = `{"items":[`

func (w *jsonWriter[Item]) Write(items []Item) error {
	var text bytes.Buffer
	for _, item := range items {
		w.written++
		if w.written == 1 {
			text.WriteString(jsonStart + "\n")
		} else {
			text.WriteString(",\n")
		}
		if err := newEncoder(&text).Encode(item); err != nil {
			return err
		}
		text.Truncate(text.Len() - len("\n"))
	}
	_, err := text.WriteTo(w.out)
	return err
}

func (w *jsonWriter[Item]) Close(summary Summary) error {
	before := "\n"
	if w.written == 0 {
		before = jsonStart
	}
	problems, err := json.Marshal(finding.SortProblems(summary.Problems))
	if err == nil {
		_, err = fmt.Fprintf(w.out, "%s],\"complete\":%t,\"problems\":%s}\n", before, !finding.HasGap(summary.Problems), problems)
	}
	return err
}
