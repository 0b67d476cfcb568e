// Pieces that several views share.

import { h } from "./dom.js";
import { exemptionOffer, explainOffer } from "./offer.js";
import { addressOf, constraintAddress } from "./route.js";

// A scoped finding has one or more of the effective actions.
export const effectiveActions = ["deny", "warn", "dryrun"];
export const actions = [...effectiveActions, "scoped"];

export const severities = ["critical", "high", "medium", "low", "info"];

export const number = (n) => n.toLocaleString("en-US");
export const counted = (n, noun) => `${number(n)} ${noun}${n === 1 ? "" : "s"}`;
export const nameOf = (constraint) => `${constraint.kind}/${constraint.name}`;
export const clock = (time) => new Date(time).toLocaleTimeString([], { hour12: false });

// moment is the time of day within a day of now, and otherwise the date.
export const moment = (time) => (Math.abs(Date.now() - new Date(time)) < 86_400_000 ? clock(time) : new Date(time).toLocaleDateString());

export function span(seconds) {
  const [size, unit] = [[86400, "d"], [3600, "h"], [60, "min"]].find(([size]) => seconds >= size) ?? [1, "s"];
  return `${Math.floor(Math.max(seconds, 0) / size)} ${unit}`;
}

export function ago(time) {
  const seconds = (Date.now() - new Date(time)) / 1000;
  return h("time", { datetime: time, title: time }, seconds < 60 ? "just now" : `${span(seconds)} ago`);
}

export function until(time) {
  const seconds = (new Date(time) - Date.now()) / 1000;
  return seconds < 0 ? ago(time) : h("time", { datetime: time, title: time }, `in ${span(seconds)}`);
}

export const badge = (text, tone = text) => h("span", { class: `badge ${tone}` }, text);
export const severityBadge = (severity) => Boolean(severity) && badge(severity, `severity ${severity}`);
export const empty = (...text) => h("p", { class: "empty" }, text);
export const heading = (text, ...more) => h("div", { class: "heading" }, h("h1", { tabindex: -1 }, text), more);

export function panel(title, aside, ...content) {
  return h("section", { class: "panel", key: title },
    h("header", null, h("h2", null, title), aside && h("span", { class: "muted" }, aside)), content);
}

export function tile(label, value, { href, tone, note } = {}) {
  return h(href ? "a" : "div", { class: `tile ${tone ?? ""}`, href, key: label },
    h("span", { class: "label" }, label), h("strong", null, value), note && h("span", { class: "muted" }, note));
}

// table takes columns as "Title", or as "Title.class". On a narrow screen each cell shows its column's title.
export function table(columns, rows) {
  const [titleOf, classOf] = [0, 1].map((part) => (i) => columns[i].split(".")[part]);
  const cell = (content, i) => h("td", { class: classOf(i), "data-title": titleOf(i) }, content);
  return h("div", { class: "scroll" }, h("table", null,
    h("thead", null, h("tr", null, columns.map((_, i) => h("th", { scope: "col", class: classOf(i) }, titleOf(i))))),
    h("tbody", null, rows.map(({ key, cells }) => h("tr", { key }, cells.map(cell))))));
}

// ranking draws counts, largest first, as bars, divided by action.
export function ranking(counts, few, addressFor, labelFor) {
  const most = Math.max(1, counts[0]?.findings ?? 0);
  return firstFew(counts, few, (some) => h("ol", { class: "ranking" }, some.map((count) => {
    const present = effectiveActions.filter((action) => count.effective[action]);
    const parts = present.map((action) => `${number(count.effective[action])} ${action}`).join(", ");
    // A finding can have several actions, so the parts can add up to more than the count.
    const scale = (100 * count.findings) / most / present.reduce((sum, action) => sum + count.effective[action], 0);
    const href = addressFor(count.name);
    return h("li", { key: count.name },
      h(href ? "a" : "span", { href, class: "name", title: count.name }, labelFor(count.name)),
      h("span", { class: "bar", role: "img", title: parts, "aria-label": parts || "no findings" },
        present.map((action) => h("span", { class: action, style: { width: `${scale * count.effective[action]}%` } }))),
      h("span", { class: "number" }, count.label ?? number(count.findings)));
  })));
}

export function namespaceRanking(counts, few, filter) {
  return ranking(counts, few, (namespace) => namespace && addressOf("findings", { ...filter, namespace }),
    (name) => name || "(cluster-scoped)");
}

// namespaceTotal does not count the entry for cluster-scoped objects as a namespace.
export function namespaceTotal({ namespaces, namespaceCount }) {
  const [shown, all] = [namespaces.length, namespaceCount].map((n) => n - namespaces.filter((count) => !count.name).length);
  return shown < all ? `the largest ${number(shown)} of ${number(all)}` : `${number(all)} with findings`;
}

// firstFew shows the start of a long list, and puts the rest in a <details>.
export function firstFew(items, few, render) {
  return [
    render(items.slice(0, few)),
    items.length > few && h("details", { class: "more" }, h("summary", null, `${number(items.length - few)} more`),
      render(items.slice(few))),
  ];
}

export const findingColumns = ["Action.tight", "Constraint.constraint", "Object.object", "Message"];

export function findingKey({ constraint, object, message }) {
  return JSON.stringify([constraint, object, message.slice(0, 200)]);
}

// findingCells takes more content for the cell of the message.
export function findingCells(finding, more) {
  const { constraint, object, workload, details, owner, remediation, exemption } = finding;
  const place = object.namespace ? { namespace: object.namespace } : { scope: "Cluster" };
  const hasDetails = details !== null && JSON.stringify(details) !== "{}";
  return [
    [severityBadge(finding.severity), (finding.enforcementActions ?? [finding.enforcementAction]).map((action) => badge(action))],
    h("a", { href: constraintAddress(nameOf(constraint)) }, h("span", { class: "over" }, constraint.kind), constraint.name),
    [
      h("span", { class: "over" }, object.kind,
        object.namespace && [" in ", h("a", { href: addressOf("findings", place) }, object.namespace)]),
      object.name,
      workload && h("span", { class: "over" }, "of ",
        h("a", { href: addressOf("findings", { ...place, workload: nameOf(workload) }) }, nameOf(workload))),
      owner && h("span", { class: "over" }, "owner: ", h("a", { href: addressOf("findings", { owner }) }, owner)),
    ],
    [
      h("div", { class: "message" }, finding.stale && badge("stale"), finding.error && badge("evaluation failed", "failed"),
        finding.message),
      remediation && h("div", { class: "remediation" }, remediation),
      exemption && h("div", { class: "exemption" }, badge("exempt", "scoped"),
        h("a", { href: addressOf("findings", { exemption: exemption.name }) }, exemption.name),
        ", ends ", until(exemption.expiresAt), `: ${exemption.reason}`),
      hasDetails && h("details", null, h("summary", null, "Details"), h("pre", null, JSON.stringify(details, null, 2))),
      more,
    ],
  ];
}

export function findingTable(findings) {
  return table([...findingColumns, "First seen.tight"], findings.map((finding) => ({
    key: findingKey(finding),
    cells: [
      ...findingCells(finding, [explainOffer(finding), !finding.error && !finding.exemption && exemptionOffer(finding)]),
      ago(finding.firstSeen),
    ],
  })));
}

export const pageSize = 50;

// pager takes the number of items before the page, or null if that is not known, and links as [label, href, onclick].
export function pager(skipped, count, total, links) {
  const range = skipped === null || count === 0 ? number(count) : `${number(skipped + 1)}–${number(skipped + count)}`;
  const shown = links.filter(([, href]) => href);
  return shown.length > 0 && h("nav", { class: "pager", "aria-label": "Pages" },
    h("span", { class: "muted" }, range, total !== undefined && ` of ${number(total)}`),
    shown.map(([label, href, onclick]) => h("a", { class: "button", key: label, href, onclick }, label)));
}
