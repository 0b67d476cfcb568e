import { get } from "./api.js";
import { h } from "./dom.js";
import { ago, badge, counted, empty, firstFew, heading, number, panel, table, tile } from "./parts.js";
import { addressOf } from "./route.js";

// maxLagSeconds is the threshold of the alert ShardkeeperOPABehind.
const maxLagSeconds = 30;

export const pool = {
  title: () => "Pool",
  parameters: ["shard"],

  // load fetches the status along with the shards, so that both are from the same moment if later requests fail.
  async load(_, signal) {
    const [shards, status] = await Promise.all([get("shards", {}, signal), get("status", {}, signal)]);
    return { ...shards, status };
  },

  render({ parameters }, current, data, complete) {
    const status = data?.status ?? current;
    if (status.viewer) return heading("Pool");
    if (status.poolUnknown) {
      return [heading("Pool"), h("div", { class: "tiles" }, ["Leader", "Workers", "OPAs"].map((label) => tile(label, "unknown")))];
    }
    const opas = status.opas ?? [];
    const silent = status.workers.filter((worker) => worker.silent).length;
    // The golden angle keeps neighbours in the list far apart in colour.
    // The hues leave out red, which would look like a fault.
    const colourOf = (id) => ({ "--hue": 70 + ((180 + 161 * status.workers.findIndex((worker) => worker.id === id)) % 260) });
    const inUse = data?.shards.filter((shard) => shard.slices > 0);
    const noOPA = empty(complete ? "The pool feeds no OPA." : "No OPA is known at the moment.");
    return [
      heading("Pool"),
      h("div", { class: "tiles" },
        tile("Leader", status.leader || "none", { tone: status.leader ? "word" : "failed" }),
        tile("Workers", number(status.workers.length),
          { tone: silent > 0 || status.workers.length === 0 ? "failed" : "", note: silent > 0 && `${number(silent)} silent` }),
        data && tile("Shards in use", number(inUse.length), { note: `of ${number(data.shards.length)}` }),
        opaTile(opas)),
      data && h("div", { class: "columns" },
        panel("Workers", "load is objects, weighted by their constraints", workers(status.workers, data.shards, colourOf)),
        panel("Recent handovers", "of the last 90 days", handovers(data.handovers))),
      data && panel("Shards", "colour is the owner, and height the load", shardMap(data.shards, parameters.get("shard"), colourOf)),
      h("div", { class: "columns", key: "more" },
        panel("OPAs", null, opas.length > 0 ? firstFew(opas.toSorted(worstFirst), 10, opaTable) : noOPA),
        panel("Kinds", null, firstFew((status.kinds ?? []).toSorted((a, b) => b.stale - a.stale || b.objects - a.objects), 6, kindTable))),
      status.notifications && panel("Notifications", null, targetTable(status.notifications)),
    ];
  },
};

// problemOf returns [state, tone], or null for a healthy OPA. Lag is the only sign that an OPA which polls for bundles has died.
function problemOf(opa) {
  if (opa.error) return ["failing", "failed"];
  if (!opa.whole) return ["loading", "stale"];
  return opa.lagSeconds > maxLagSeconds ? ["behind", "stale"] : null;
}

function opaTile(opas) {
  const problems = opas.toSorted(worstFirst).map(problemOf).filter(Boolean);
  const states = [...Map.groupBy(problems, ([state]) => state)].map(([state, some]) => `${number(some.length)} ${state}`).join(", ");
  const lag = opas.length > 0 && `longest lag ${Math.max(...opas.map((opa) => opa.lagSeconds)).toFixed(1)} s`;
  return tile("OPAs", number(opas.length), { tone: problems[0]?.[1], note: states || lag });
}

function workers(all, shards, colourOf) {
  if (all.length === 0) return empty("No worker has joined the pool.");
  const loadOf = (some) => some.reduce((sum, shard) => sum + shard.load, 0);
  return table(["Worker", "Shards.number", "Slices.number", "Objects.number", "Share of the load"], all.map((worker) => {
    const held = shards.filter((shard) => shard.owner === worker.id);
    const share = Math.round((100 * loadOf(held)) / Math.max(loadOf(shards), 1));
    return {
      key: worker.id,
      cells: [
        [h("span", { class: "swatch", style: colourOf(worker.id) }), worker.id, " ", worker.silent && badge("silent", "failed")],
        number(held.filter((shard) => shard.slices > 0).length), number(worker.slices), number(worker.objects),
        h("span", { class: "share" },
          h("span", { class: "bar" }, h("span", { class: "owned", style: { ...colourOf(worker.id), width: `${share}%` } })), `${share}%`),
      ],
    };
  }));
}

function describe(shard) {
  const owner = shard.owner ? `held by ${shard.owner}` : "no living worker holds it";
  const contents = `${counted(shard.objects, "object")} in ${counted(shard.slices, "slice")} (${shard.kinds.join(", ")})`;
  return `Shard ${shard.id}: ${owner}${shard.stale ? ", not current" : ""}. ${contents}, load ${number(shard.load)}.`;
}

function shardMap(shards, chosen, colourOf) {
  const most = Math.max(1, ...shards.map((shard) => shard.load));
  const selected = shards.find((shard) => String(shard.id) === chosen && shard.slices > 0);
  const cell = (shard) => (shard.slices === 0
    ? h("span", { class: "shard", key: shard.id, title: `Shard ${shard.id} is empty.` })
    : h("a", {
      class: `shard ${shard.owner ? "held" : "unowned"} ${shard.stale ? "behind" : ""}`, key: shard.id, title: describe(shard),
      "aria-label": describe(shard),
      href: addressOf("pool", { shard: String(shard.id) }), "aria-current": shard === selected && "true",
      style: { ...colourOf(shard.owner), "--load": `${Math.max(4, (100 * shard.load) / most)}%` },
    }, shard.id));
  return [
    h("div", { class: "shards" }, shards.map(cell)),
    h("p", { class: selected ? "chosen" : "muted", role: "status" },
      selected ? describe(selected) : "Choose a shard to see what it holds. One with a dashed border is not current."),
  ];
}

function targetTable(targets) {
  return table(["Target", "Type.tight", "State", "Queued.number", "Last delivery.tight"], targets.map((target) => ({
    key: target.name,
    cells: [
      target.name, target.type, target.error ? [badge("failing", "failed"), target.error] : badge("ok", "good"), number(target.queued),
      target.lastDelivery ? ago(target.lastDelivery) : "–",
    ],
  })));
}

function handovers(all) {
  if (all.length === 0) return empty("No shard has changed hands.");
  return firstFew(all, 4, (some) => table(["When.tight", "From", "To", "Shards"], some.map((move) => ({
    key: `${move.time} ${move.from} ${move.to}`,
    cells: [
      ago(move.time), move.from || badge("nobody", "failed"), move.to || badge("nobody", "failed"),
      h("details", null, h("summary", null, number(move.shards.length)), move.shards.join(", ")),
    ],
  }))));
}

const worstFirst = (a, b) => Boolean(b.error) - Boolean(a.error) || b.lagSeconds - a.lagSeconds;

function opaTable(opas) {
  return table(["OPA", "Fed by", "State", "Lag.number"], opas.map((opa) => ({
    key: `${opa.id} ${opa.bundle}`,
    cells: [
      opa.id, opa.bundle ? `bundle ${opa.bundle}` : "push",
      [badge(...(problemOf(opa) ?? ["whole", "good"])), opa.error], `${opa.lagSeconds.toFixed(1)} s`,
    ],
  })));
}

function kindTable(kinds) {
  return table(["Kind", "Read for", "Reader", "Partitions.number", "Objects.number"], kinds.map((kind) => ({
    cells: [
      [kind.kind, " ", h("span", { class: "muted" }, [kind.group, kind.version].filter(Boolean).join("/")), " ",
        kind.stale && badge("stale")],
      kind.audited ? "audit" : "a feed", kind.reader || "none", number(kind.partitions), number(kind.objects),
    ],
  })));
}
