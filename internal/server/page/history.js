import { Failure, getLines } from "./api.js";
import { h } from "./dom.js";
import { choice, filterBar } from "./filters.js";
import { badge, clock, empty, findingCells, findingColumns, heading, noteList, number, table } from "./parts.js";
import { filterOf } from "./route.js";

const shown = 200;

export const history = {
  title: () => "History",

  // load goes on from what it has returned last for the same address.
  async load({ parameters }, signal, last) {
    const from = last ? { after: last.cursor } : { since: parameters.since || "1h" };
    const events = await getLines("history", { ...filterOf(parameters), ...from }, signal);
    const bookmark = events.pop();
    if (bookmark?.type !== "bookmark") throw new Failure(0, "The history was cut short.");
    const count = (type) => (last?.[type] ?? 0) + events.filter((event) => event.type === type).length;
    return {
      ...bookmark, opened: count("opened"), resolved: count("resolved"),
      events: [...events.reverse(), ...(last?.events ?? [])].slice(0, shown),
    };
  },

  render(route, status, data) {
    return [
      heading("History", data && h("span", { class: "totals" }, badge(`${number(data.opened)} opened`, "opened"), badge(`${number(data.resolved)} resolved`, "resolved"))),
      filterBar(route, status, [], choice("Since", "since", route.parameters.since, ["5m", "24h", "168h"], "1h")),
      data && noteList(data.problems),
      data && h("section", { class: "panel", key: "events" },
        data.events.length > 0 ? table(["Time.tight", "Event.tight", ...findingColumns], data.events.map(row)) : empty("No change has been recorded in this time."),
        data.events.length === shown && empty(`These are the latest ${shown}. Narrow the filters, or use shardkeeper violations --since.`)),
    ];
  },
};

function row(event) {
  const isToday = new Date(event.time).toDateString() === new Date().toDateString();
  const time = h("time", { datetime: event.time, title: event.time }, !isToday && h("span", { class: "over" }, new Date(event.time).toLocaleDateString()), clock(event.time));
  const cells = event.finding ? findingCells(event.finding) : ["", "", event.kind, h("span", { class: "muted" }, event.reason)];
  return { key: event.cursor, cells: [time, badge(event.type), ...cells] };
}
