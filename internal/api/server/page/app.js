// The page's main loop. It polls the pool for the view that the URL names, and draws the result.
//
// A view is an object with these members:
//   title(route)
//   load(route, signal, last)             fetches the view's data. last is its previous result.
//   render(route, status, data, complete) data is null if there is none. After a change of filters, it is the old data
//                                         until the new has loaded.
//   parameters                            optional: the URL parameters that the view accepts.
//   gaps(data)                            optional: gaps in the view's own data, apart from the pool's.

import { Failure, get, requestTimeout, token } from "./api.js";
import { constraint } from "./constraint.js";
import { h, update } from "./dom.js";
import { exemptions } from "./exemptions.js";
import { findings } from "./findings.js";
import { history } from "./history.js";
import { onNavigation, restore } from "./navigation.js";
import { overview } from "./overview.js";
import { clock, counted, empty, heading } from "./parts.js";
import { podSecurity } from "./podsecurity.js";
import { Poller } from "./poller.js";
import { pool } from "./pool.js";
import { alarm, gapAlarm, isGap, problemList } from "./problems.js";
import { currentRoute, pagingParameters } from "./route.js";
import { applyTheme, masthead, signIn } from "./shell.js";

const typingDebounce = 200;

const views = new Map(Object.entries({ overview, findings, constraint, exemptions, history, "pod-security": podSecurity, pool }));
const notFound = {
  title: () => "Not found",
  load: async () => ({}),
  render: () => [heading("Not found"), empty("There is no such view.")],
};

const onOutcome = () => (draw(), !needsToken());
// The status is polled in a hidden tab too, so that the tab's title shows a gap.
const status = new Poller({ onOutcome, whileHidden: true });
const data = new Poller({ onOutcome });
let route = currentRoute();
// position is where to scroll once the view has its data.
let position = null;

const viewOf = () => views.get(route.view) ?? notFound;
const needsToken = () => [401, 403].includes(status.failure?.code);
const isOverdue = (poller) => poller.value !== null && !document.hidden && Date.now() - poller.readAt > requestTimeout;
const isDataOutdated = () => !document.hidden && (data.failure ? !data.failure.isRefusal : !data.isOld && isOverdue(data));
const viewGaps = () => (data.value && viewOf().gaps?.(data.value)) ?? [];

// poolGaps falls back to the gaps that came with the view's data, which is read at a different moment from the status.
function poolGaps() {
  const isDataLive = !data.failure && !document.hidden;
  return (status.value.complete && isDataLive ? (data.value?.problems ?? []) : status.value.problems).filter(isGap);
}

function coverage() {
  if (status.failure) return ["Not connected", "failed"];
  if (!status.value || isOverdue(status)) return ["Connecting", "stale"];
  if (poolGaps().length + viewGaps().length > 0) return ["Incomplete", "failed"];
  if (isDataOutdated()) return ["Out of date", "stale"];
  return viewOf().gaps && !data.value && !data.failure ? ["Loading", "stale"] : ["Complete", "good"];
}

function failureAlarm(failure, readAt) {
  const isShown = (problem) => status.value?.problems.some((other) => other.message === problem.message);
  const causes = failure.problems?.filter((problem) => !isShown(problem)) ?? [];
  return alarm("failure", failure.message, causes.length > 0 && problemList(causes, 5),
    h("p", null, readAt && `What is shown is from ${clock(readAt)}, and may be out of date. `, "The page keeps trying."));
}

function content() {
  if (!status.value) return status.failure ? failureAlarm(status.failure) : empty("Connecting…");
  const [gaps, ownGaps] = [poolGaps(), viewGaps()];
  const lastComplete = !status.value.complete && status.value.lastComplete;
  const isOutdated = status.failure || (data.value && isDataOutdated());
  const refusal = data.failure?.isRefusal && data.failure;
  const complete = status.value.complete && gaps.length === 0 && !isOutdated;
  return [
    status.failure && failureAlarm(status.failure, status.readAt),
    gaps.length > 0 && gapAlarm("gaps", `The audit is incomplete: ${counted(gaps.length, "gap")}`, gaps,
      `Findings may be missing or out of date.${lastComplete ? ` It was last complete at ${clock(lastComplete)}.` : ""}`),
    ownGaps.length > 0 && gapAlarm("missing", `The ${route.view} is incomplete: ${counted(ownGaps.length, "gap")}`, ownGaps,
      "Events may be missing from the list and from its totals."),
    !status.failure && data.failure && !refusal && failureAlarm(data.failure, data.value && data.readAt),
    h("div", { key: route.view, class: isOutdated ? "view outdated" : "view", "aria-busy": data.isOld && "true" },
      viewOf().render(route, status.value, data.value, complete),
      refusal && alarm("refusal", refusal.message),
      !data.value && !data.failure && !status.failure && empty("Loading…")),
  ];
}

function draw() {
  const signOut = () => (token.forget(), location.reload());
  const [text] = coverage();
  document.title = needsToken() ? "Shardkeeper" : `${text === "Complete" ? "" : `${text} · `}${viewOf().title(route)} · Shardkeeper`;
  update(document.getElementById("app"), h("div", { id: "app" },
    masthead(route.view, !needsToken() && coverage(), status.value?.viewer, signOut),
    h("main", null, needsToken() ? signIn(status.failure, (text) => (token.set(text), connect())) : content())));
  if (needsToken()) document.getElementById("token").focus();
  if (position && !data.isOld && (data.value || data.failure)) {
    restore(position);
    position = null;
  }
}

function loadView(delay) {
  data.start(async (signal, last) => {
    const view = viewOf();
    // If a mistyped filter were ignored, the user would take the unfiltered view for its result.
    const unknown = [...route.parameters.keys()].find((name) => !view.parameters?.includes(name));
    if (unknown !== undefined) throw new Failure(400, `The address has the parameter "${unknown}", which this view does not take.`);
    return view.load(route, signal, last);
  }, delay);
}

function connect() {
  // An earlier 401 or 403 would stop the view's poller.
  status.failure = null;
  draw();
  status.start((signal) => get("status", {}, signal));
  loadView();
}

onNavigation((navigation) => {
  const last = route;
  [route, position] = [currentRoute(), navigation.position];
  const isSameView = last.view === route.view && String(last.parts) === String(route.parts);
  const isSamePage = isSameView && pagingParameters.every((name) => last.parameters.get(name) === route.parameters.get(name));
  Object.assign(data, { value: isSameView ? data.value : null, failure: null, isOld: isSameView });
  loadView(navigation.isTyping ? typingDebounce : 0);
  draw();
  // A link in a table row narrows the list, so it scrolls to the top. A link in the shard map does not scroll.
  const isNarrowed = document.activeElement.matches("td a");
  if (!position && (!isSamePage || isNarrowed)) scrollTo(0, 0);
  if (!isSameView) document.querySelector("h1")?.focus({ preventScroll: true });
});

addEventListener("keydown", (event) => {
  const search = document.querySelector("input[name=search]");
  if (event.key === "/" && search && !event.target.matches("input, select") && !event.ctrlKey && !event.metaKey) {
    event.preventDefault();
    search.focus();
  }
});

// Redraw a tab that becomes visible, so that it does not show an old status as current.
document.addEventListener("visibilitychange", draw);

applyTheme();
connect();
