import { download, get, tooManyToSearch } from "./api.js";
import { h } from "./dom.js";
import { choice, filterBar, refreshSuggestions, suggest } from "./filters.js";
import { badge, counted, effectiveActions, findingTable, heading, number, pageSize, pager } from "./parts.js";
import { namesNothing, noteList, nothing } from "./problems.js";
import { addressOf, filterOf, filterParameters, withExempt } from "./route.js";

const orders = [["severity", "Severity"], ["age", "Oldest first"], ["owner", "Owner"], ["category", "Category"]];

// previous maps a page's continue token to the URL of the page before it.
const previous = new Map();

export const findings = {
  title: () => "Findings",
  parameters: [...filterParameters, "sort", "continue", "skipped", "total"],

  async load({ parameters }, signal) {
    const query = { ...filterOf(parameters), limit: pageSize, continue: parameters.get("continue") };
    refreshSuggestions();
    const page = await get("search", withExempt(query), signal).catch((failure) => {
      if (failure.code !== tooManyToSearch || query.search) throw failure;
      return get("violations", query, signal);
    });
    suggest(page);
    return { ...page, parameters };
  },

  render(route, status, data, complete) {
    const hasAnswer = data && (data.items.length > 0 || data.total > 0 || !namesNothing(data.problems));
    return [
      heading("Findings", hasAnswer && data.effective && totals(data, complete), h("span", { class: "spacer" }),
        data?.total > 0 && exports(withExempt(filterOf(route.parameters)))),
      filterBar(route, status, choice("Order", "sort", orders, "Constraint")),
      data && noteList(data.problems),
      data?.total === 0 && status.exempt > 0 && withExempt(filterOf(route.parameters)).exempt?.[0] === "false" &&
        h("p", { class: "muted", key: "exempt" }, "Exempt findings are left out. ",
          h("a", { href: addressOf("findings", { ...filterOf(route.parameters), exempt: "any" }) }, "Include them")),
      hasAnswer && h("section", { class: "panel", key: "findings" }, list(data, complete), pages(data)),
    ];
  },
};

function totals(data, complete) {
  return h("span", { class: "totals", role: "status" }, counted(data.total, "finding"), !complete && ", incomplete",
    effectiveActions.filter((action) => data.effective[action])
      .map((action) => badge(`${number(data.effective[action])} ${action}`, action)));
}

function exports({ sort, ...filter }) {
  const save = (format) => () => download("export", { ...filter, format })
    .catch((failure) => alert(`The export has failed. ${failure.message}`));
  return h("span", { class: "exports", key: "exports" }, "Export",
    [["CSV", "csv"], ["JSON", "json"], ["JSON Lines", "jsonl"]]
      .map(([label, format]) => h("button", { type: "button", onclick: save(format) }, label)));
}

function list({ items, parameters }, complete) {
  if (items.length > 0) return findingTable(items);
  const isFiltered = Object.keys(filterOf(parameters)).some((name) => name !== "sort");
  return nothing(`${parameters.get("continue") ? "more " : ""}findings${isFiltered ? " match" : ""}`, complete);
}

// skippedBefore returns how many findings are on earlier pages. For a page in the middle, that is unknown (null) if the total
// has changed since its link was made.
function skippedBefore({ parameters, items, total, continue: next }) {
  if (!parameters.get("continue")) return 0;
  if (!next && total !== undefined) return total - items.length;
  return parameters.has("skipped") && parameters.get("total") === String(total) ? Number(parameters.get("skipped")) : null;
}

function pages(data) {
  const [filter, token, skipped] = [filterOf(data.parameters), data.parameters.get("continue"), skippedBefore(data)];
  const addressAt = (start, skipped) => addressOf("findings", { ...filter, continue: start, skipped, total: skipped && data.total });
  const next = data.continue && addressAt(data.continue, skipped === null ? null : skipped + data.items.length);
  return pager(skipped, data.items.length, data.total, [
    ["First", token && addressAt()],
    ["Previous", previous.get(token)],
    ["Next", next, () => void previous.set(data.continue, addressAt(token, skipped))],
  ]);
}
