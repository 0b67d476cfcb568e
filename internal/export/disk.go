package export

import (
	"bufio"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/shardkeeper/shardkeeper/internal/util/filelock"
)

// The endings of a pass's file. The first two are Gatekeeper's.
const (
	openSuffix       = ".txt"
	completeSuffix   = ".log"
	incompleteSuffix = ".incomplete"
)

// A consumer in the same group may change or delete what it has read, as with Gatekeeper.
const folderMode, fileMode = 0o770, 0o660

// Disk is a valid Connection of the driver disk, with the channel.
type Disk struct {
	Path, Channel string
	// Keep is how many complete passes are kept.
	Keep int
}

// Folder returns where the files are.
func (d Disk) Folder() string { return filepath.Join(d.Path, d.Channel) }

// open creates the channel's folder if need be. No link can lead out of Path to it, or out of it to a file.
func (d Disk) open() (*os.Root, error) {
	if err := os.MkdirAll(d.Path, folderMode); err != nil {
		return nil, err
	}
	parent, err := os.OpenRoot(d.Path)
	if err != nil {
		return nil, err
	}
	defer parent.Close()
	if err := parent.Mkdir(d.Channel, folderMode); err == nil {
		// This undoes the umask, and keeps the setgid bit that a Pod's fsGroup relies on. Some volumes have no modes.
		if info, err := parent.Stat(d.Channel); err == nil {
			_ = parent.Chmod(d.Channel, info.Mode()|folderMode)
		}
	} else if !errors.Is(err, fs.ErrExist) {
		return nil, err
	}
	return parent.OpenRoot(d.Channel)
}

// Pass is a file that is being written. Its owner must call Finish or Discard.
type Pass struct {
	Disk
	id      string
	folder  *os.Root
	file    *os.File
	buffer  *bufio.Writer
	encoder *json.Encoder
	// err is the first failure to write.
	err error
}

// Begin starts the pass of a moment. Moments within one second have the same file, so only one of them can finish.
func (d Disk) Begin(at time.Time) (*Pass, error) {
	folder, err := d.open()
	if err != nil {
		return nil, err
	}
	p := &Pass{Disk: d, id: at.UTC().Format(time.RFC3339), folder: folder}
	if p.file, err = folder.OpenFile(p.name(openSuffix), os.O_WRONLY|os.O_CREATE|os.O_EXCL, fileMode); err != nil {
		return nil, errors.Join(err, folder.Close())
	}
	// Consumers go by the name too, so a volume without modes or locks will do.
	_ = p.file.Chmod(fileMode)
	filelock.Try(p.file)
	p.buffer = bufio.NewWriterSize(p.file, 64<<10)
	p.encoder = json.NewEncoder(p.buffer)
	p.Write(Message{Message: started})
	// By its first line, a later pass knows the file of a process that has died.
	if err := p.buffer.Flush(); err != nil {
		p.Discard()
		return nil, err
	}
	return p, nil
}

func (p *Pass) name(suffix string) string { return strings.ReplaceAll(p.id, ":", "_") + suffix }

// Write adds a line. Finish reports a failure.
func (p *Pass) Write(message Message) {
	message.ID = p.id
	if err := p.encoder.Encode(message); p.err == nil {
		p.err = err
	}
}

// Discard removes the file.
func (p *Pass) Discard() {
	_ = p.file.Close()
	_ = p.folder.Remove(p.name(openSuffix))
	_ = p.folder.Close()
}

// Finish ends the pass, and removes older ones. With gaps, its file gets a name and a last line that no consumer of
// Gatekeeper's takes for those of a finished audit, and every complete pass stays.
func (p *Pass) Finish(gaps []string) error {
	last, name := Message{Message: completed}, p.name(completeSuffix)
	if len(gaps) > 0 {
		last, name = Message{Message: incomplete, Gaps: gaps}, p.name(incompleteSuffix)
	}
	p.Write(last)
	err := cmp.Or(p.err, p.buffer.Flush(), p.file.Sync(), p.file.Close())
	if _, taken := p.folder.Lstat(name); err == nil && taken == nil {
		err = fmt.Errorf("%s exists already", filepath.Join(p.Folder(), name))
	}
	if err == nil {
		err = p.folder.Rename(p.name(openSuffix), name)
	}
	if err != nil {
		p.Discard()
		return err
	}
	return errors.Join(p.removeOld(name), p.folder.Close())
}
