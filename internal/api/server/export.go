package server

import (
	"bufio"
	"cmp"
	"fmt"
	"net/http"

	"github.com/shardkeeper/shardkeeper/internal/api/format"
	"github.com/shardkeeper/shardkeeper/internal/model/finding"
)

// serveExport writes the findings of one moment. The name of the file says if they are not
// complete, since CSV and JSON Lines cannot.
func (a *API) serveExport(w http.ResponseWriter, r *http.Request) {
	f, values, err := parseFilter(r.URL.RawQuery, "search", "format")
	name := cmp.Or(values.Get("format"), format.JSON)
	contentType := map[string]string{format.JSON: "application/json", format.JSONL: jsonLines, format.CSV: "text/csv; charset=utf-8"}[name]
	if err == nil && contentType == "" {
		err = fmt.Errorf("format is %q, but must be one of json, jsonl, csv", name)
	}
	out := bufio.NewWriterSize(w, 64<<10)
	var writer format.Writer[finding.Finding]
	if err == nil {
		writer, err = format.Findings(out, name)
	}
	if err != nil {
		fail(w, http.StatusBadRequest, err)
		return
	}
	seen, some, problems, ok := a.search(w, r, f)
	if !ok {
		return
	}
	file := "findings"
	if !seen.status.Complete {
		file += "-INCOMPLETE"
	}
	w.Header().Set("Content-Disposition", fmt.Sprintf(`attachment; filename="%s.%s"`, file, name))
	writeHeader(w, http.StatusOK, contentType)
	for _, s := range some {
		for _, r := range s.rows {
			if s.selects(r) && writer.Write([]finding.Finding{s.finding(seen, r)}) != nil {
				return
			}
		}
	}
	// Only the connection can fail, and then there is nobody to tell.
	_ = cmp.Or(writer.Close(format.Summary{Problems: problems}), out.Flush())
}
