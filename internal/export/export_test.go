package export

import (
	"encoding/json"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/shardkeeper/shardkeeper/internal/model/object"
	"github.com/shardkeeper/shardkeeper/internal/util/filelock"
)

func minute(n int) time.Time { return time.Date(2026, 1, 5, 9, n, 0, 0, time.UTC) }

func fileOf(n int, suffix string) string { return fmt.Sprintf("2026-01-05T09_%02d_00Z%s", n, suffix) }

func begin(t *testing.T, disk Disk, n int) *Pass {
	pass, err := disk.Begin(minute(n))
	require.NoError(t, err)
	return pass
}

func filesIn(t *testing.T, disk Disk) (names []string) {
	entries, err := os.ReadDir(disk.Folder())
	require.NoError(t, err)
	for _, entry := range entries {
		names = append(names, entry.Name())
	}
	return names
}

func read(t *testing.T, path ...string) string {
	text, err := os.ReadFile(filepath.Join(path...))
	require.NoError(t, err)
	return string(text)
}

func TestAPassIsALockedTextFileAndThenALog(t *testing.T) {
	disk := Disk{Path: filepath.Join(t.TempDir(), "a", "topics"), Channel: "audit", Keep: 3}
	pass := begin(t, disk, 30)
	pass.Write(Message{EventType: "violation_audited", Kind: "K", Message: completed, Details: json.RawMessage("{\n}")})
	require.Equal(t, []string{"2026-01-05T09_30_00Z.txt"}, filesIn(t, disk))
	consumer, err := os.Open(filepath.Join(disk.Folder(), fileOf(30, ".txt")))
	require.NoError(t, err)
	defer consumer.Close()
	require.False(t, filelock.Try(consumer))

	require.NoError(t, pass.Finish(nil))
	require.True(t, filelock.Try(consumer))
	require.Equal(t, []string{fileOf(30, ".log")}, filesIn(t, disk))
	require.Equal(t, `{"id":"2026-01-05T09:30:00Z","message":"audit is started"}
{"id":"2026-01-05T09:30:00Z","details":{},"eventType":"violation_audited","kind":"K","message":"audit is completed"}
{"id":"2026-01-05T09:30:00Z","message":"audit is completed"}
`, read(t, disk.Folder(), fileOf(30, ".log")))
	for name, want := range map[string]fs.FileMode{".": 0o770, fileOf(30, ".log"): 0o660} {
		info, err := os.Stat(filepath.Join(disk.Folder(), name))
		require.NoError(t, err)
		require.Equal(t, want, info.Mode().Perm())
	}
}

func TestOnlyTheNewestPassesAreKept(t *testing.T) {
	disk := Disk{Path: t.TempDir(), Channel: "audit", Keep: 2}
	died, writing := begin(t, disk, 1), begin(t, disk, 2)
	require.NoError(t, died.file.Close())
	for n := 10; n < 14; n++ {
		require.NoError(t, begin(t, disk, n).Finish(nil))
	}
	require.Equal(t, []string{fileOf(2, ".txt"), fileOf(12, ".log"), fileOf(13, ".log")}, filesIn(t, disk))
	writing.Discard()

	for n := 14; n < 17; n++ {
		require.NoError(t, begin(t, disk, n).Finish([]string{"a gap"}))
	}
	require.Equal(t, []string{fileOf(12, ".log"), fileOf(13, ".log"), fileOf(16, ".incomplete")}, filesIn(t, disk))
	require.Equal(t, `{"id":"2026-01-05T09:16:00Z","message":"audit is started"}
{"id":"2026-01-05T09:16:00Z","message":"audit is incomplete","gaps":["a gap"]}
`, read(t, disk.Folder(), fileOf(16, ".incomplete")))

	require.NoError(t, begin(t, disk, 5).Finish(nil))
	require.Equal(t, []string{fileOf(5, ".log"), fileOf(13, ".log")}, filesIn(t, disk), "the clock has gone back")
	disk.Keep = 0
	require.NoError(t, begin(t, disk, 20).Finish(nil))
	require.Empty(t, filesIn(t, disk))
}

func TestAPassThatCannotBeWrittenLeavesNoFile(t *testing.T) {
	disk := Disk{Path: t.TempDir(), Channel: "audit", Keep: 1}
	require.NoError(t, begin(t, disk, 1).Finish(nil))
	unwritable, unencodable := begin(t, disk, 2), begin(t, disk, 3)
	require.NoError(t, unwritable.file.Close())
	unencodable.Write(Message{Details: json.RawMessage("{")})
	require.Error(t, unwritable.Finish(nil))
	require.Error(t, unencodable.Finish(nil))
	require.Equal(t, []string{fileOf(1, ".log")}, filesIn(t, disk))
}

func TestOtherFilesAreLeftAlone(t *testing.T) {
	disk, elsewhere := Disk{Path: t.TempDir(), Channel: "audit"}, Disk{Path: t.TempDir(), Channel: "audit", Keep: 1}
	require.NoError(t, begin(t, elsewhere, 1).Finish(nil))
	passText := read(t, elsewhere.Folder(), fileOf(1, ".log"))
	require.NoError(t, os.Mkdir(disk.Folder(), 0o700))
	others := map[string]string{
		"app.log": passText, "admission-1.log": "x", fileOf(1, ".bak"): passText, fileOf(2, ".log"): passText, fileOf(3, ".txt"): "x",
		fileOf(4, ".log"): "",
	}
	for name, text := range others {
		require.NoError(t, os.WriteFile(filepath.Join(disk.Folder(), name), []byte(text), 0o600))
	}
	for _, link := range []string{fileOf(1, ".log"), fileOf(5, ".txt")} {
		require.NoError(t, os.Symlink(filepath.Join(elsewhere.Folder(), fileOf(1, ".log")), filepath.Join(disk.Folder(), link)))
		others[link] = passText
	}

	require.NoError(t, begin(t, disk, 10).Finish(nil))
	require.ErrorContains(t, begin(t, disk, 2).Finish(nil), "exists already")
	for _, taken := range []int{3, 5} {
		_, err := disk.Begin(minute(taken))
		require.ErrorIs(t, err, fs.ErrExist)
	}
	require.Len(t, filesIn(t, disk), len(others))
	for name, text := range others {
		require.Equal(t, text, read(t, disk.Folder(), name))
	}
	info, err := os.Stat(disk.Folder())
	require.NoError(t, err)
	require.Equal(t, fs.FileMode(0o700), info.Mode().Perm())

	require.NoError(t, os.Symlink(elsewhere.Folder(), filepath.Join(disk.Path, "link")))
	_, err = Disk{Path: disk.Path, Channel: "link"}.Begin(minute(11))
	require.Error(t, err)
	require.Equal(t, []string{fileOf(1, ".log")}, filesIn(t, elsewhere))
}

func TestABadConnectionIsNamed(t *testing.T) {
	resolve := func(channel, spec string) (Disk, error) {
		return Settings{Channel: channel}.Resolve("gatekeeper-system", object.NewRaw(object.Key{}, []byte(`{"spec": {`+spec+`}}`)))
	}
	disk := func(path, keep string) string {
		return fmt.Sprintf(`"driver": "disk", "config": {"path": %s, "maxAuditResults": %s, "closedConnectionTTL": "5m"}`, path, keep)
	}
	got, err := resolve("audit", disk(`"/tmp/violations//topics/"`, "5"))
	require.NoError(t, err)
	require.Equal(t, Disk{Path: "/tmp/violations/topics", Channel: "audit", Keep: 5}, got)
	for spec, want := range map[string]string{
		`"driver": "dapr", "config": {"component": "pubsub"}`: "dapr is not supported",
		`"driver": "Disk"`:              "spec.driver",
		`"driver": "disk", "config": 1`: "spec.config.path",
		disk(`"/"`, "1"):                "spec.config.path",
		disk(`""`, "1"):                 "spec.config.path",
		disk(`7`, "1"):                  "spec.config.path",
		disk(`"/a/../b"`, "1"):          `".."`,
		disk(`"/a"`, "6"):               "maxAuditResults",
		disk(`"/a"`, "-1"):              "maxAuditResults",
		disk(`"/a"`, "1.5"):             "maxAuditResults",
		disk(`"/a"`, "null"):            "maxAuditResults",
	} {
		_, err := resolve("audit", spec)
		require.ErrorContains(t, err, want, spec)
	}
	for _, channel := range []string{"", ".", "..", "a/b", "/a"} {
		_, err := resolve(channel, disk(`"/a"`, "1"))
		require.ErrorContains(t, err, "--audit-channel", channel)
	}
}
