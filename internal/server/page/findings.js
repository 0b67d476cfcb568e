import { download, get } from "./api.js";
import { h } from "./dom.js";
import { filterBar } from "./filters.js";
import { actions, badge, counted, findingTable, heading, noteList, nothing, number } from "./parts.js";
import { addressOf, filterOf } from "./route.js";

const pageSize = 50;
const tooManyToSearch = 507;

// previous holds, by the address of a page, that of the one before it.
const previous = new Map();

export const findings = {
  title: () => "Findings",

  async load({ parameters }, signal) {
    const query = { ...filterOf(parameters), limit: pageSize, continue: parameters.continue };
    try {
      return await get("search", query, signal);
    } catch (failure) {
      if (failure.code !== tooManyToSearch || parameters.search) throw failure;
      return get("violations", query, signal);
    }
  },

  render(route, status, data) {
    const filter = filterOf(route.parameters);
    const isFiltered = Object.values(filter).some(Boolean);
    return [
      heading("Findings", data?.actions && totals(data), h("span", { class: "spacer" }), data?.total > 0 && exports(filter)),
      filterBar(route, status, data?.namespaces?.map((count) => count.name) ?? []),
      data && noteList(data.problems),
      data && h("section", { class: "panel", key: "findings" },
        data.items.length > 0 ? findingTable(data.items) : nothing(`${route.parameters.continue ? "more " : ""}findings${isFiltered ? " match" : ""}`, data.complete),
        pager(route.parameters, data)),
    ];
  },
};

function totals(data) {
  return h("span", { class: "totals", role: "status" }, counted(data.total, "finding"),
    actions.filter((action) => data.actions[action]).map((action) => badge(`${number(data.actions[action])} ${action}`, action)));
}

function exports(filter) {
  const save = (format) => () => download("export", { ...filter, format }).catch((failure) => alert(`The export has failed. ${failure.message}`));
  return h("span", { class: "exports", key: "exports" }, "Export",
    [["CSV", "csv"], ["JSON", "json"], ["JSON Lines", "jsonl"]].map(([label, format]) => h("button", { type: "button", onclick: save(format) }, label)));
}

function pager(parameters, data) {
  const filter = filterOf(parameters);
  const skipped = Number(parameters.skipped) || 0;
  const here = addressOf("findings", { ...filter, continue: parameters.continue, skipped });
  const next = data.continue && addressOf("findings", { ...filter, continue: data.continue, skipped: skipped + data.items.length });
  if (!next && !parameters.continue) return null;
  const link = (label, href, onclick) => (href ? h("a", { class: "button", key: label, href, onclick }, label) : null);
  return h("nav", { class: "pager", "aria-label": "Pages" },
    h("span", { class: "muted" }, data.items.length > 0 && `${number(skipped + 1)}–${number(skipped + data.items.length)}`, data.total > 0 && ` of ${number(data.total)}`),
    link("First", parameters.continue && addressOf("findings", filter)),
    link("Previous", previous.get(here)),
    link("Next", next, () => void previous.set(next, here)));
}
