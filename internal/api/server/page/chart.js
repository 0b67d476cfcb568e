// The trend of findings, as a stacked step chart.

import { h } from "./dom.js";
import { badge, clock, empty, moment, number, severities } from "./parts.js";

const width = 1000;
const height = 100;
const minSpan = 60_000;
const groups = [...severities, "none"];

export const totalOf = (point) => Object.values(point.groups).reduce((sum, n) => sum + n, 0);

// roundUp returns a round, even number for the top of the axis, so that the middle label is an integer too.
function roundUp(n) {
  const unit = 2 * 10 ** Math.max(0, Math.floor(Math.log10(Math.max(n, 1) / 2)) - (n > 200 ? 1 : 0));
  return Math.max(2, Math.ceil((n * 1.05) / unit) * unit);
}

export function trendChart(all, now) {
  const points = all.slice(Math.max(0, all.findIndex((point) => point.actions)));
  if (!points.some((point) => point.actions)) return empty("There is no whole audit to count yet.");
  const first = Date.parse(points[0].time);
  const end = Math.max(now, Date.parse(points.at(-1).time) + 1000);
  const start = Math.min(first, end - minSpan);
  const top = roundUp(Math.max(...points.map(totalOf)));
  const x = (i) => (i < points.length ? (width * (Date.parse(points[i].time) - start)) / (end - start) : width);
  const y = (n) => height - (height * n) / top;
  const column = (i, attributes, ...children) =>
    h("rect", { x: x(i), width: Math.max(x(i + 1) - x(i), 1), y: 0, height, ...attributes }, children);

  const layers = groups.map((group, layer) => {
    const steps = points.map((point, i) => {
      const below = groups.slice(0, layer).reduce((sum, other) => sum + (point.groups[other] ?? 0), 0);
      return point.groups[group] ? `M${x(i)} ${y(below)}V${y(below + point.groups[group])}H${x(i + 1)}V${y(below)}Z` : "";
    });
    return h("path", { class: group, d: steps.join("") });
  });
  const columns = points.map((point, i) => column(i, { class: point.complete ? "moment" : "moment doubtful" },
    h("title", null,
      `${new Date(point.time).toLocaleDateString()} ${clock(point.time)}: `,
      point.actions ? `${number(totalOf(point))} findings` : "not known",
      !point.complete && ", incomplete")));

  const last = points.findLast((point) => point.actions);
  const summary = `From ${number(totalOf(points[0]))} findings at ${moment(first)} to ${number(totalOf(last))}`;
  return h("figure", { class: "chart" },
    h("div", { class: "y" }, [top, top / 2, 0].map((n) => h("span", null, number(n)))),
    h("svg", { viewBox: `0 0 ${width} ${height}`, preserveAspectRatio: "none", role: "img", "aria-label": summary },
      [0, height / 2, height].map((level) => h("line", { x1: 0, x2: width, y1: level, y2: level })), layers, columns),
    h("figcaption", null,
      h("span", null, moment(start)),
      h("span", { class: "legend" },
        groups.filter((group) => points.some((point) => point.groups[group]))
          .map((group) => badge(group === "none" ? "not rated" : group, group)),
        points.some((point) => !point.complete) && badge("incomplete", "doubtful")),
      h("span", null, "now")));
}
