import { get } from "./api.js";
import { h } from "./dom.js";
import { badge, counted, empty, firstFew, heading, nameOf, number, panel, table, tile, until } from "./parts.js";
import { noteList } from "./problems.js";
import { addressOf } from "./route.js";
import { toYAML } from "./yaml.js";

const few = 100;
// The states that need attention come first.
const tones = { invalid: "deny", expired: "deny", expiring: "warn", unused: "stale", active: "good" };
const states = Object.keys(tones);
const isIn = (state) => (item) => item.state === state || (state === "unused" && item.unused);

export const exemptions = {
  title: () => "Exemptions",
  parameters: ["state"],
  load: (_, signal) => get("exemptions", {}, signal),

  render({ parameters }, status, data, complete) {
    if (!data) return heading("Exemptions");
    const chosen = states.find((state) => state === parameters.get("state"));
    const urgency = (item) => states.findIndex((state) => isIn(state)(item));
    const items = data.items.filter(chosen ? isIn(chosen) : () => true)
      .toSorted((a, b) => urgency(a) - urgency(b) || Date.parse(a.expiresAt) - Date.parse(b.expiresAt));
    return [
      heading("Exemptions", h("span", { class: "spacer" }),
        chosen && h("a", { class: "button", href: addressOf("exemptions") }, "Show all")),
      noteList(data.problems),
      h("div", { class: "tiles" }, states.toReversed().map((state) => stateTile(state, data.items, status, complete))),
      panel(chosen ? `Those that are ${chosen}` : "All", counted(items.length, "exemption"),
        items.length === 0 ? empty("None. Each finding offers the YAML for one.") : firstFew(items, few, (some) =>
          table(["State.tight", "Name.object", "Reason", "Findings.object", "Expiry.tight"],
            some.map((item) => ({ key: item.name, cells: cells(item) }))))),
    ];
  },
};

function stateTile(state, items, status, complete) {
  const count = items.filter(isIn(state)).length;
  // A viewer gets only the Exemptions that match one of their findings.
  if ((state === "invalid" && count === 0) || (state === "unused" && status.viewer)) return null;
  if (state === "unused" && !complete) return tile(state, "unknown", { note: "the audit is incomplete" });
  const note = { expiring: "within 14 days", unused: "they match no finding" }[state];
  return tile(state, number(count), { href: addressOf("exemptions", { state }), tone: count > 0 ? tones[state] : "", note });
}

function cells({ name, state, unused, reason, error, constraints, match, findings, examples, expiresAt }) {
  const workloads = new Set(examples.map(({ object, workload }) =>
    [object.namespace, nameOf(workload ?? object)].filter(Boolean).join(" ")));
  return [
    [badge(state, tones[state]), unused && badge("unused", tones.unused)],
    [name, h("span", { class: "over" }, constraints.map((c) => (c.kind === "*" ? "every constraint" : c.name || c.kind)).join(", "))],
    [
      h("div", { class: "message" }, reason),
      error && h("div", { class: "refusal" }, `It excuses nothing: ${error}`),
      match && h("details", null, h("summary", null, "Match"), h("pre", null, toYAML(match))),
    ],
    findings === 0 ? h("span", { class: "muted" }, "none") : [
      h("a", { href: addressOf("findings", { exemption: name }) }, counted(findings, "finding"), state === "expired" && ", open again"),
      h("span", { class: "over" }, [...workloads].join(", "), findings > examples.length && ", …"),
    ],
    expiresAt && [Date.parse(expiresAt) > Date.now() ? "ends " : "ended ", until(expiresAt)],
  ];
}
