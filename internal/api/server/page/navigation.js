// Back, Forward and scroll positions. The browser cannot restore a scroll position itself, since a view is empty
// until its data has come.

// positions maps the ID of a history entry to its scroll position and open <details> when the user left it.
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

// go changes the URL. Typing replaces the history entry, so that Back does not undo each letter.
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
