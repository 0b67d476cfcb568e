import { Failure, getLines, queryOf } from "./api.js";
import { h } from "./dom.js";
import { choice, filterBar, refreshSuggestions } from "./filters.js";
import { badge, clock, empty, findingCells, findingColumns, heading, number, pageSize, pager, span, table } from "./parts.js";
import { namesNothing, noteList, nothing } from "./problems.js";
import { addressOf, filterOf, filterParameters, withExempt } from "./route.js";

const defaultSince = "1h";
// maxEvents limits the tab's memory. It reads the latest of a window, and reads the window again after as many new ones.
const maxEvents = 25_000;
const unitMilliseconds = { ms: 1, s: 1000, m: 60_000, h: 3_600_000, d: 86_400_000, w: 604_800_000 };

export const history = {
  title: () => "History",
  parameters: [...filterParameters, "since", "event", "before"],

  // load keeps all events of the time window, newest first, and requests only those after the last cursor.
  async load({ parameters }, signal, last) {
    const { since = [defaultSince], ...filter } = filterOf(parameters);
    const [query, span] = [queryOf({ ...filter, since }), spanOf(since[0])];
    // These filters can start to match an old event, so with them the whole window is read each time.
    const isSteady = !filter.olderThan && !filter.newerThan && !filter.namespaceSelector;
    const earlier = last?.query === query && isSteady && last.added < maxEvents && Date.now() - last.readAt < span ? last : null;
    refreshSuggestions();
    const from = earlier ? { after: earlier.cursor } : { since };
    const added = await getLines("history", { ...withExempt(filter), ...from, tail: maxEvents }, signal);
    const bookmark = added.pop();
    if (bookmark?.type !== "bookmark") throw new Failure(0, "The history was cut short.");

    // All times are the server's. A gap after a cursor has the cursor's time, but the missing events may be as recent as now.
    const now = Date.parse(bookmark.time);
    for (const event of added) event.until = earlier && event.type === "gap" ? now : Date.parse(event.time);
    const kept = earlier?.events.filter((event) => event.until >= now - span) ?? [];
    return {
      ...bookmark, parameters, query, readAt: Date.now(), added: earlier ? earlier.added + added.length : 0,
      events: [...added.reverse(), ...kept],
    };
  },

  gaps: ({ events }) => events.filter((event) => event.type === "gap")
    .map((event) => ({ subject: `${dayOf(event.time) ?? ""} ${clock(event.time)}`.trim(), message: event.reason })),

  render(route, status, data, complete) {
    const hasAnswer = data && (!namesNothing(data.problems) || data.events.some((event) => event.finding));
    return [
      heading("History", hasAnswer && totals(data)),
      filterBar(route, status,
        choice("Event", "event", ["opened", "resolved"]), choice("Since", "since", ["5m", "24h", "7d", "30d"], defaultSince)),
      data && noteList(data.problems),
      hasAnswer && h("section", { class: "panel", key: "events" }, list(data, complete)),
    ];
  },
};

// spanOf returns the window's length in milliseconds: Infinity for a fixed start time, and 0 for a form that it cannot parse.
function spanOf(since) {
  if (/^\d{4}-/.test(since)) return Infinity;
  const parts = [...since.matchAll(/([\d.]+)(ms|[smhdw])/gy)];
  return parts.map(([text]) => text).join("") === since ? parts.reduce((sum, [, n, unit]) => sum + n * unitMilliseconds[unit], 0) : 0;
}

function totals({ events, parameters }) {
  const types = filterOf(parameters).event ?? ["opened", "resolved"];
  const count = (type) => events.filter((event) => event.type === type).length;
  return h("span", { class: "totals" }, types.map((type) => badge(`${number(count(type))} ${type}`, type)));
}

// list starts at the event that the URL names, so that a page stays still while new events come.
function list({ events, parameters }, complete) {
  const [filter, before] = [filterOf(parameters), parameters.get("before")];
  const found = before ? events.findIndex((event) => event.cursor === before) : -1;
  const start = before && found < 0 ? events.length : found + 1;
  const page = events.slice(start, start + pageSize);
  const addressAt = (position) => addressOf("history", { ...filter, before: events[position - 1]?.cursor });
  return [
    page.length > 0 ? table(["Time.tight", "Event.tight", ...findingColumns], page.map(row))
      : before ? empty("The events of this page are no longer in the chosen time.") : nothing("changes in this time", complete),
    pager(start, page.length, events.length, [
      ["First", before && addressAt(0)],
      ["Previous", found >= 0 && addressAt(start - pageSize)],
      ["Next", start + pageSize < events.length && addressAt(start + pageSize)],
    ]),
  ];
}

// dayOf is null for today.
function dayOf(time) {
  return new Date(time).toDateString() === new Date().toDateString() ? null : new Date(time).toLocaleDateString();
}

function row(event) {
  const day = dayOf(event.time);
  const time = h("time", { datetime: event.time, title: event.time }, day && h("span", { class: "over" }, day), clock(event.time));
  const cells = event.finding ? findingCells(event.finding) : [null, null, event.kind, h("div", { class: "message muted" }, event.reason)];
  const lasted = event.type === "resolved" &&
    h("span", { class: "over" }, `after ${span((Date.parse(event.time) - Date.parse(event.finding.firstSeen)) / 1000)}`);
  return { key: event.cursor, cells: [[time, lasted], badge(event.type), ...cells] };
}
