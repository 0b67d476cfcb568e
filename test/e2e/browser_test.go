package e2e

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"

	cdpbrowser "github.com/chromedp/cdproto/browser"
	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/chromedp"
	"github.com/stretchr/testify/require"

	"github.com/shardkeeper/shardkeeper/test/testbed"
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

// newBrowser starts a browser. The test fails if a page throws, or violates its Content Security Policy.
func newBrowser(t testing.TB, program string) *browser {
	b := &browser{t: t, downloads: t.TempDir()}
	allocator, stop := chromedp.NewExecAllocator(context.WithoutCancel(t.Context()), append(chromedp.DefaultExecAllocatorOptions[:],
		chromedp.ExecPath(program), chromedp.DisableGPU, chromedp.WindowSize(1280, 900), chromedp.StartTimeout(testbed.WaitTimeout),
		chromedp.Flag("disable-quic", true), chromedp.Flag("disable-component-update", true),
		// The tests' servers have self-signed certificates.
		chromedp.IgnoreCertErrors,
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
	_, err := chromedp.CallBrowser(b.tab, cdpbrowser.SetDownloadBehavior,
		cdpbrowser.SetDownloadBehaviorParams{Behavior: cdpbrowser.SetDownloadBehaviorBehaviorAllow, DownloadPath: b.downloads})
	require.NoError(t, err)
	return b
}

func (b *browser) do(steps ...chromedp.Action[chromedp.Void]) {
	b.t.Helper()
	ctx, cancel := context.WithTimeout(b.tab, testbed.WaitTimeout)
	defer cancel()
	require.NoError(b.t, chromedp.Do(ctx, steps...))
}

// open loads an address from scratch, as following a link from another site does.
func (b *browser) open(address string) {
	b.t.Helper()
	b.do(chromedp.Navigate("about:blank"), chromedp.Navigate(address))
}

// await waits until a JavaScript expression, converted to a string, matches a pattern.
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

// awaitText waits until the text of the selected elements matches a pattern. Each element is one line, with single spaces.
func (b *browser) awaitText(selector, pattern string) {
	b.t.Helper()
	b.await(fmt.Sprintf(`[...document.querySelectorAll(%q)].map((e) => e.innerText.replace(/\s+/g, " ").trim()).join("\n")`, selector),
		pattern)
}

// press focuses the first link or button with a text, and presses Enter.
func (b *browser) press(text string) {
	b.t.Helper()
	b.await(fmt.Sprintf(`([...document.querySelectorAll("a, button, summary")].find((e) => e.innerText.includes(%q))?.focus(),
		document.activeElement.matches("body") ? "" : document.activeElement.innerText)`, text), regexp.QuoteMeta(text))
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

// subtestsAt returns a function that runs a subtest in this tab, starting on a view of the page at a URL.
func (b *browser) subtestsAt(t *testing.T, url string) func(name, view string, steps func(*testing.T, *browser)) {
	return func(name, view string, steps func(*testing.T, *browser)) {
		t.Run(name, func(t *testing.T) {
			same := &browser{t: t, tab: b.tab, downloads: b.downloads}
			same.open(url + "/#/" + view)
			steps(t, same)
		})
	}
}

// eval returns the value of a JavaScript expression as a string.
func (b *browser) eval(expression string) string {
	b.t.Helper()
	text, err := chromedp.Run(b.tab, chromedp.Evaluate[string]("String("+expression+")"))
	require.NoError(b.t, err)
	return text
}

// typeInto focuses an element, and presses keys.
func (b *browser) typeInto(selector, keys string) {
	b.t.Helper()
	b.do(chromedp.Focus(chromedp.CSS(selector)), chromedp.KeyEvent(keys))
}

func (b *browser) click(selector string) {
	b.t.Helper()
	b.do(chromedp.Click(chromedp.CSS(selector)))
}

// record watches an element. The returned function gives every text that it has had since, in order.
func (b *browser) record(selector string) func() []string {
	b.t.Helper()
	b.eval(fmt.Sprintf(`(window.texts = [], window.observer?.disconnect(),
		window.note = () => texts.push(document.querySelector(%q)?.innerText ?? ""), note(),
		window.observer = new MutationObserver(note),
		observer.observe(document.body, {subtree: true, childList: true, characterData: true}))`, selector))
	return func() []string { return slices.Compact(strings.Split(b.eval(`texts.join("|")`), "|")) }
}

// setHidden does what switching tabs would, which a headless browser does not do.
func (b *browser) setHidden(hidden bool) {
	b.t.Helper()
	b.eval(fmt.Sprintf(`(Object.defineProperty(document, "hidden", {value: %t, configurable: true}),
		document.dispatchEvent(new Event("visibilitychange")))`, hidden))
}

func (b *browser) setScheme(scheme string) {
	b.t.Helper()
	features := []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: scheme}}
	_, err := chromedp.Call(b.tab, emulation.SetEmulatedMedia, emulation.SetEmulatedMediaParams{Features: features})
	require.NoError(b.t, err)
}

func (b *browser) resize(width, height int64) {
	b.t.Helper()
	size := emulation.SetDeviceMetricsOverrideParams{Width: width, Height: height, DeviceScaleFactor: 1}
	_, err := chromedp.Call(b.tab, emulation.SetDeviceMetricsOverride, size)
	require.NoError(b.t, err)
}
