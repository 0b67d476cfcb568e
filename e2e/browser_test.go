package e2e

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"testing"

	cdpbrowser "github.com/chromedp/cdproto/browser"
	"github.com/chromedp/chromedp"
	"github.com/stretchr/testify/require"

	"github.com/shardkeeper/shardkeeper/internal/testbed"
)

// browser is one tab of a headless Chromium.
type browser struct {
	t         testing.TB
	tab       context.Context
	downloads string
}

// chromium returns the browser's program. Where there is none it skips the test, except under CI.
func chromium(t testing.TB) string {
	program, err := exec.LookPath(cmp.Or(os.Getenv("CHROMIUM"), "chromium"))
	if err != nil && os.Getenv("CI") == "" {
		t.Skip("it needs chromium on the PATH, or a browser's path in CHROMIUM")
	}
	require.NoError(t, err)
	return program
}

// newBrowser fails the test at its end if a page has thrown, or has broken its content policy.
func newBrowser(t testing.TB, program string) *browser {
	b := &browser{t: t, downloads: t.TempDir()}
	allocator, stop := chromedp.NewExecAllocator(context.WithoutCancel(t.Context()), append(chromedp.DefaultExecAllocatorOptions[:],
		chromedp.ExecPath(program), chromedp.DisableGPU, chromedp.WindowSize(1280, 900), chromedp.StartTimeout(testbed.Patience),
		chromedp.Flag("disable-quic", true), chromedp.Flag("disable-component-update", true),
		chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"))...)
	var closeTab context.CancelFunc
	var listening sync.WaitGroup
	b.tab, closeTab = chromedp.NewContext(allocator)
	t.Cleanup(func() {
		closeTab()
		stop()
		listening.Wait()
	})
	require.NoError(t, chromedp.Do(b.tab))
	messages := chromedp.Console(b.tab)
	listening.Go(func() {
		for message, err := range messages {
			if err == nil && (message.IsException() || (message.Type == chromedp.ConsoleError && message.Source != "network")) {
				t.Errorf("the page has logged: %s", message)
			}
		}
	})
	_, err := chromedp.CallBrowser(b.tab, cdpbrowser.SetDownloadBehavior, cdpbrowser.SetDownloadBehaviorParams{Behavior: cdpbrowser.SetDownloadBehaviorBehaviorAllow, DownloadPath: b.downloads})
	require.NoError(t, err)
	return b
}

func (b *browser) do(steps ...chromedp.Action[chromedp.Void]) {
	b.t.Helper()
	ctx, cancel := context.WithTimeout(b.tab, testbed.Patience)
	defer cancel()
	require.NoError(b.t, chromedp.Do(ctx, steps...))
}

// open loads an address afresh, as a link from elsewhere does.
func (b *browser) open(address string) {
	b.t.Helper()
	b.do(chromedp.Navigate("about:blank"), chromedp.Navigate(address))
}

// await waits until an expression is a text that matches a pattern.
func (b *browser) await(expression, pattern string) {
	b.t.Helper()
	wanted := regexp.MustCompile(pattern)
	testbed.Eventually(b.t, func() error {
		text, err := chromedp.Run(b.tab, chromedp.Evaluate[string]("String("+expression+")"))
		if err == nil && !wanted.MatchString(text) {
			err = fmt.Errorf("%s is %q, which does not match %s", expression, text, pattern)
		}
		return err
	})
}

// sees waits for the text of some elements, each on one line and with single spaces.
func (b *browser) sees(selector, pattern string) {
	b.t.Helper()
	b.await(fmt.Sprintf(`[...document.querySelectorAll(%q)].map((e) => e.innerText.replace(/\s+/g, " ").trim()).join("\n")`, selector), pattern)
}

// press focuses the first link or button with a text, and presses Enter.
func (b *browser) press(text string) {
	b.t.Helper()
	b.await(fmt.Sprintf(`([...document.querySelectorAll("a, button, summary")].find((e) => e.innerText.includes(%q))?.focus(), document.activeElement.matches("body") ? "" : document.activeElement.innerText)`, text), regexp.QuoteMeta(text))
	b.do(chromedp.KeyEvent("\r"))
}

func (b *browser) downloaded(pattern string) (text string) {
	b.t.Helper()
	testbed.Eventually(b.t, func() error {
		paths, _ := filepath.Glob(filepath.Join(b.downloads, pattern))
		content, err := os.ReadFile(strings.Join(paths, ""))
		if text = string(content); err == nil && text == "" {
			err = fmt.Errorf("%s is empty", paths[0])
		}
		return err
	})
	return text
}
