package e2e

import (
	"testing"

	"github.com/stretchr/testify/require"
)

// faintBadges lists the badges whose contrast is under the 4.5:1 of WCAG AA, for each tone on each background.
const faintBadges = `(() => {
	const canvas = new OffscreenCanvas(1, 1).getContext("2d", {willReadFrequently: true});
	const luminance = (...layers) => {
		for (canvas.fillStyle of layers) canvas.fillRect(0, 0, 1, 1);
		const [r, g, b] = [...canvas.getImageData(0, 0, 1, 1).data].map((v) => v / 255)
			.map((v) => (v <= 0.04045 ? v / 12.92 : ((v + 0.055) / 1.055) ** 2.4));
		return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05;
	};
	return [document.body, document.querySelector(".panel")].flatMap((parent) =>
		["deny", "warn", "dryrun", "scoped", "good", "stale", "failed", "dropped", "critical", "severity critical",
			"severity high", "severity medium", "severity low", "severity info"].flatMap((tone) => {
			const badge = parent.appendChild(Object.assign(document.createElement("span"), {className: "badge " + tone}));
			const {color, backgroundColor} = getComputedStyle(badge);
			const ratio = luminance(color) / luminance(getComputedStyle(parent).backgroundColor, backgroundColor);
			badge.remove();
			return Math.max(ratio, 1 / ratio) >= 4.5 ? [] : tone + " " + ratio;
		}));
})()`

// offScreen lists the cells and controls that reach past the right edge.
const offScreen = `[...document.querySelectorAll("td, input, select, button, .tile, .shard, .ranking li")]
	.filter((e) => e.getBoundingClientRect().right > document.documentElement.clientWidth).map((e) => e.outerHTML)`

// checkLayout expects the pool view to be open, and the pool to have findings.
func checkLayout(t *testing.T, b *browser, url string) {
	b.awaitText("[data-key=Workers] tbody tr", "^w1 ")
	for _, scheme := range []string{"dark", "light"} {
		b.setScheme(scheme)
		require.Empty(t, b.eval(faintBadges), scheme)
	}

	b.resize(390, 700)
	defer b.resize(1280, 900)
	b.eval(`document.querySelector("a.shard").scrollIntoView({block: "center"})`)
	b.click("a.shard")
	b.awaitText(".chosen", `^Shard \d+: held by w`)
	require.Equal(t, "true", b.eval(`document.querySelector(".chosen").getBoundingClientRect().bottom <= innerHeight`))
	const filtered = "findings?namespace=a&namespace=b&scope=Namespaced"
	for _, view := range []string{"pool", "overview", filtered, "history", "constraint/Marked/marked"} {
		b.open(url + "/#/" + view)
		b.awaitText(".panel", ".")
		require.Empty(t, b.eval(offScreen), view)
	}
}
