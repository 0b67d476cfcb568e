// Following the browser's history. The browser cannot restore a scroll position itself, since a view is empty
// until its data has come.

// positions holds, by the ID of a history entry, how it was left.
const positions = new Map();
let entry = null;
let listener = null;

const disclosures = () => [...document.querySelectorAll(".view details")];
const keyOf = (details) => details.closest("[data-key]").dataset.key;

// onNavigation calls back with { position, isTyping }. Only an entry that has been visited before has a position.
export function onNavigation(callback) {
  listener = callback;
  history.scrollRestoration = "manual";
  enter();
  addEventListener("hashchange", () => listener({ position: enter() }));
}

function enter() {
  positions.set(entry, { top: scrollY, open: disclosures().filter((details) => details.open).map(keyOf) });
  entry = history.state?.entry ?? Math.random();
  history.replaceState({ entry }, "");
  return positions.get(entry);
}

// go changes the address at once. Typing replaces it, so that Back does not undo each letter.
export function go(address, isTyping = false) {
  if (isTyping) {
    history.replaceState({ entry }, "", address);
  } else {
    history.pushState(null, "", address);
    enter();
  }
  listener({ isTyping });
}

export function restore({ top, open }) {
  for (const details of disclosures()) details.open = open.includes(keyOf(details));
  scrollTo(0, top);
}
