// The page's loop: follow the address, ask the pool again and again, and draw what it says.
//
// A view has title(route), load(route, signal, last) and render(route, status, data). data is
// null while there is none to show.

import { get, token } from "./api.js";
import { constraint } from "./constraint.js";
import { h, update } from "./dom.js";
import { findings } from "./findings.js";
import { history } from "./history.js";
import { overview } from "./overview.js";
import { clock, empty, heading } from "./parts.js";
import { pool } from "./pool.js";
import { currentRoute } from "./route.js";
import { alarm, applyTheme, gapAlarm, gapsOf, masthead, signIn } from "./shell.js";

const refreshPause = 1500;
const statusPatience = 10_000;

const views = new Map(Object.entries({ overview, findings, constraint, history, pool }));
const lost = { title: () => "Not found", load: async () => ({}), render: () => [heading("Not found"), empty("There is no such view.")] };

// Feed repeats a request. After a failure it keeps the last value.
class Feed {
  value = null;
  failure = null;
  // isOld is true while value is that of an earlier address.
  isOld = false;
  readAt = null;
  #running = null;

  async start(load) {
    this.#running?.abort();
    const { signal } = (this.#running = new AbortController());
    while (!signal.aborted) {
      const outcome = await load(signal, this.isOld ? null : this.value).then(
        (value) => ({ value, failure: null, readAt: new Date() }),
        (failure) => ({ value: this.isOld ? null : this.value, failure }));
      if (signal.aborted) return;
      Object.assign(this, outcome, { isOld: false });
      draw();
      if (needsToken()) return;
      await pause();
    }
  }
}

// pause lasts while the tab is hidden.
async function pause() {
  await new Promise((resolve) => setTimeout(resolve, refreshPause));
  if (document.hidden) await new Promise((resolve) => document.addEventListener("visibilitychange", resolve, { once: true }));
}

const status = new Feed();
const data = new Feed();
let route = currentRoute();

const viewOf = () => views.get(route.view) ?? lost;
const needsToken = () => [401, 403].includes(status.failure?.code);

function coverage() {
  if (status.failure) return ["Not connected", "failed"];
  if (!status.value || Date.now() - status.readAt > statusPatience) return ["Connecting", "stale"];
  return gapsOf(status.value, data.value).length > 0 ? ["Incomplete", "failed"] : ["Complete", "good"];
}

function content() {
  if (!status.value) return status.failure ? alarm("offline", status.failure.message) : empty("Connecting…");
  const gaps = gapsOf(status.value, data.value);
  const failure = status.failure ?? data.failure;
  const readAt = status.failure ? status.readAt : data.value && data.readAt;
  return [
    failure && alarm("failure", failure.message, readAt && h("p", null, `What is shown is from ${clock(readAt)}, and may be out of date.`)),
    gaps.length > 0 && gapAlarm(gaps, status.value),
    h("div", { key: route.view, class: failure && readAt ? "view outdated" : "view", "aria-busy": data.isOld && "true" },
      viewOf().render(route, status.value, data.value), !data.value && !failure && empty("Reading the findings…")),
  ];
}

function draw() {
  const signOut = () => (token.forget(), location.reload());
  const [text] = coverage();
  document.title = needsToken() ? "Shardkeeper" : `${text === "Complete" ? "" : `${text} · `}${viewOf().title(route)} · Shardkeeper`;
  update(document.getElementById("app"), h("div", { id: "app" },
    masthead(route.view, !needsToken() && coverage(), signOut),
    h("main", null, needsToken() ? signIn(status.failure, (text) => (token.set(text), connect())) : content())));
  if (needsToken()) document.getElementById("token").focus();
}

function loadView() {
  data.start((signal, last) => viewOf().load(route, signal, last));
}

function connect() {
  // An earlier refusal would end the view's loop.
  status.failure = null;
  draw();
  status.start((signal) => get("status", {}, AbortSignal.any([signal, AbortSignal.timeout(statusPatience)])));
  loadView();
}

addEventListener("hashchange", () => {
  const last = route;
  route = currentRoute();
  const isSameView = last.view === route.view && String(last.parts) === String(route.parts);
  Object.assign(data, { value: isSameView ? data.value : null, failure: null, isOld: isSameView });
  loadView();
  draw();
  if (!isSameView || last.parameters.continue !== route.parameters.continue) scrollTo(0, 0);
  if (!isSameView) document.querySelector("h1")?.focus({ preventScroll: true });
});

addEventListener("keydown", (event) => {
  const search = document.querySelector("input[name=search]");
  if (event.key === "/" && search && !event.target.matches("input, select") && !event.ctrlKey && !event.metaKey) {
    event.preventDefault();
    search.focus();
  }
});

// A tab that comes back must not go on saying what it knew when it was hidden.
document.addEventListener("visibilitychange", draw);

applyTheme();
connect();
