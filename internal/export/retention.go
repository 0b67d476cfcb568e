package export

import (
	"encoding/json"
	"errors"
	"io"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/shardkeeper/shardkeeper/internal/util/filelock"
)

// removeOld keeps the latest pass, and the newest complete ones up to Keep. The rest are earlier passes, and those of a process that died.
func (p *Pass) removeOld(latest string) error {
	entries, err := fs.ReadDir(p.folder.FS(), ".")
	room := p.Keep
	if filepath.Ext(latest) == completeSuffix {
		if room--; room < 0 {
			latest = ""
		}
	}
	// Names sort by time.
	for _, entry := range slices.Backward(entries) {
		switch name := entry.Name(); {
		case name == latest || !entry.Type().IsRegular() || !p.isFinishedPass(name):
		case filepath.Ext(name) == completeSuffix && room > 0:
			room--
		default:
			// A consumer may have been quicker.
			if failed := p.folder.Remove(name); !errors.Is(failed, fs.ErrNotExist) {
				err = errors.Join(err, failed)
			}
		}
	}
	return err
}

// isFinishedPass reports whether a file has both the name and the first line of a pass, and nobody is writing it.
// The Connection may name any folder, so all other files must be left alone.
func (p *Pass) isFinishedPass(name string) bool {
	suffix := filepath.Ext(name)
	id := strings.ReplaceAll(strings.TrimSuffix(name, suffix), "_", ":")
	suffixes := []string{openSuffix, completeSuffix, incompleteSuffix}
	if _, err := time.Parse(time.RFC3339, id); err != nil || !slices.Contains(suffixes, suffix) {
		return false
	}
	file, err := p.folder.Open(name)
	if err != nil {
		return false
	}
	defer file.Close()
	want, _ := json.Marshal(Message{ID: id, Message: started})
	first, err := io.ReadAll(io.LimitReader(file, int64(len(want))))
	return err == nil && string(first) == string(want) && (suffix != openSuffix || filelock.Try(file))
}
