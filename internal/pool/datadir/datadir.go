// Package datadir keeps an embedded ledger in a folder, so that its findings, first-seen times, history, trend and queued
// notifications outlast the process.
//
// The file is replaced whole, so a crash leaves the last one that was saved. A file that cannot be read is an error, and is
// never overwritten.
package datadir

import (
	"context"
	"encoding/gob"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"time"

	"github.com/klauspost/compress/gzip"

	"github.com/shardkeeper/shardkeeper/internal/ledger"
	"github.com/shardkeeper/shardkeeper/internal/pool"
	"github.com/shardkeeper/shardkeeper/internal/util/filelock"
	"github.com/shardkeeper/shardkeeper/internal/util/loop"
)

const (
	// fileName holds a ledger.Dump, as a gob in gzip. The ledger's format is in the Dump.
	fileName = "ledger.gob.gz"
	// The wait between saves is minSaveInterval, or saveCostFactor times as long as the last save took.
	minSaveInterval = 10 * time.Second
	saveCostFactor  = 50
)

// Folder is a folder that one process has locked.
type Folder struct {
	ledger *ledger.Ledger
	path   string
	lock   *os.File
	// saved is the ledger's Writes at the last save.
	saved string
}

// Open locks a folder, which it creates if need be, and restores an unused embedded ledger from it.
func Open(folder string, l *ledger.Ledger) (*Folder, error) {
	if err := os.MkdirAll(folder, 0o700); err != nil {
		return nil, err
	}
	lock, err := os.OpenFile(filepath.Join(folder, "lock"), os.O_CREATE|os.O_RDWR, 0o600)
	if err != nil {
		return nil, err
	}
	f := &Folder{ledger: l, path: filepath.Join(folder, fileName), lock: lock}
	if !filelock.Try(lock) {
		err = fmt.Errorf("another process uses %s", folder)
	} else if err = f.restore(); err != nil {
		err = fmt.Errorf("%s cannot be read: %w; to start without its history, move it away", f.path, err)
	}
	if err != nil {
		return nil, errors.Join(err, lock.Close())
	}
	f.saved = l.Writes()
	return f, nil
}

func (f *Folder) restore() error {
	file, err := os.Open(f.path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	defer file.Close()
	in, err := gzip.NewReader(file)
	if err != nil {
		return err
	}
	var dump ledger.Dump
	if err := gob.NewDecoder(in).Decode(&dump); err != nil {
		return err
	}
	// The checksum is at the end.
	if _, err := io.Copy(io.Discard, in); err != nil {
		return err
	}
	if err := releaseWork(dump); err != nil {
		return err
	}
	return f.ledger.Restore(dump)
}

// releaseWork leaves a plan whose findings are served as stale, until the leader has had every kind listed again.
func releaseWork(dump ledger.Dump) error {
	if len(dump.Plan()) == 0 {
		return nil
	}
	var plan pool.Plan
	if err := json.Unmarshal(dump.Plan(), &plan); err != nil {
		return err
	}
	clear(plan.Shards)
	plan.Replication = nil
	for i := range plan.Streams {
		stream := &plan.Streams[i]
		stream.Feed, stream.FeedState, stream.Partitions, stream.Epoch = "", "", "", ""
	}
	encoded, err := json.Marshal(plan)
	dump.SetPlan(encoded)
	return err
}

// Run saves the ledger from time to time, until ctx ends.
func (f *Folder) Run(ctx context.Context, log *slog.Logger) {
	var errs loop.ErrorTracker
	for wait := minSaveInterval; loop.Sleep(ctx, wait); {
		began := time.Now()
		errs.Set(log, "saving the ledger in --data-dir", f.save())
		wait = max(minSaveInterval, saveCostFactor*time.Since(began))
	}
}

// Close saves the ledger, and unlocks the folder. Run must have returned.
func (f *Folder) Close() error { return errors.Join(f.save(), f.lock.Close()) }

func (f *Folder) save() error {
	writes := f.ledger.Writes()
	if writes == f.saved {
		return nil
	}
	file, err := os.OpenFile(f.path+".new", os.O_CREATE|os.O_WRONLY|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	out, _ := gzip.NewWriterLevel(file, gzip.BestSpeed)
	if err := errors.Join(gob.NewEncoder(out).Encode(f.ledger.Dump()), out.Close(), file.Sync(), file.Close()); err != nil {
		return errors.Join(err, os.Remove(file.Name()))
	}
	if err := os.Rename(file.Name(), f.path); err != nil {
		return err
	}
	f.saved = writes
	return nil
}
