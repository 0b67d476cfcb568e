package main

import (
	"fmt"
	"io"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"
	"golang.org/x/sys/unix"

	"github.com/shardkeeper/shardkeeper/internal/cli"
)

// onTerminal returns what reaches a pseudo-terminal.
func onTerminal(t *testing.T, write func(terminal io.Writer)) string {
	t.Helper()
	screen, err := os.OpenFile("/dev/ptmx", os.O_RDWR|unix.O_NOCTTY, 0)
	require.NoError(t, err)
	defer screen.Close()
	require.NoError(t, unix.IoctlSetPointerInt(int(screen.Fd()), unix.TIOCSPTLCK, 0))
	number, err := unix.IoctlGetInt(int(screen.Fd()), unix.TIOCGPTN)
	require.NoError(t, err)
	terminal, err := os.OpenFile(fmt.Sprint("/dev/pts/", number), os.O_WRONLY|unix.O_NOCTTY, 0)
	require.NoError(t, err)
	shown := make(chan []byte)
	go func() {
		// Reading ends with an error once the terminal is closed.
		text, _ := io.ReadAll(screen)
		shown <- text
	}()
	write(terminal)
	require.NoError(t, terminal.Close())
	return strings.ReplaceAll(string(<-shown), "\r\n", "\n")
}

func TestNoFormatSteersATerminal(t *testing.T) {
	const message = "é\x1b[2J\r\u009b\u202e."
	pod, policies := podSaying("a", message), file(t, "echo.yaml", "---"+echoPolicy)
	for _, format := range []string{"table", "json", "jsonl", "csv", "sarif", "junit"} {
		shown := onTerminal(t, func(terminal io.Writer) {
			streams := cli.Streams{In: strings.NewReader(pod), Out: terminal, Err: io.Discard}
			execute(t.Context(), standalone, []string{"audit", "--policies", policies, "-f", "-", "-o", format}, streams,
				sharedCompiler.Fork())
		})
		require.Contains(t, shown, "é", format)
		require.False(t, strings.ContainsAny(shown, "\x1b\r\u009b\u202e"), "%s: %q", format, shown)
		if format == "json" {
			require.Equal(t, message, gjson.Get(shown, "items.0.message").Str)
		}
	}
	require.Contains(t, echo(t, pod, "-o=csv").stdout, message)

	require.Equal(t, "é\\u202e\ufffd\n", onTerminal(t, func(terminal io.Writer) {
		out := cli.EscapeIfTerminal(terminal)
		for _, b := range []byte("é\u202e\x9b\n") {
			_, _ = out.Write([]byte{b})
		}
	}), "a character may span writes")
}
