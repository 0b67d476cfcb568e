// Building and updating the document. Strings become only text nodes and attribute values, never markup.

const svgTags = new Set(["svg", "path", "rect", "line", "title"]);
const handlers = ["onclick", "oninput", "onchange", "onsubmit"];

// h returns an element. A child that is null, undefined or false is left out.
export function h(tag, attributes, ...children) {
  const element = svgTags.has(tag) ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes ?? {})) {
    if (handlers.includes(name)) {
      element[name] = value;
    } else if (name === "style") {
      for (const [property, setting] of Object.entries(value)) element.style.setProperty(property, setting);
    } else if (isShown(value)) {
      element.setAttribute(name === "key" ? "data-key" : name, value === true ? "" : value);
    }
  }
  for (const child of children.flat(Infinity).filter(isShown)) {
    element.append(child instanceof Node ? child : escapeControls(String(child)));
  }
  return element;
}

function isShown(value) {
  return value !== null && value !== undefined && value !== false;
}

// escapeControls escapes the characters that would hide or reorder the text around them.
function escapeControls(text) {
  return text.replace(/(?![\n\t])[\p{Cc}\p{Bidi_Control}]/gu, (c) => `\\u${c.charCodeAt(0).toString(16).padStart(4, "0")}`);
}

// update changes a node in place to match a new one, so that focus, selection, scrolling and open <details> survive a refresh.
// A form field with a name gets the new value, even while it has the focus.
export function update(node, next) {
  if (node.nodeType === Node.TEXT_NODE) {
    if (node.data !== next.data) node.data = next.data;
    return;
  }
  for (const name of new Set([...node.getAttributeNames(), ...next.getAttributeNames()])) {
    const value = next.getAttribute(name);
    if (name === "open" || value === node.getAttribute(name)) continue;
    if (name === "style") node.style.cssText = next.style.cssText;
    else if (value === null) node.removeAttribute(name);
    else node.setAttribute(name, value);
  }
  for (const name of handlers) node[name] = next[name];
  const value = next.value;
  updateChildren(node, next);
  const isField = node instanceof HTMLInputElement || node instanceof HTMLSelectElement;
  if (isField && next.hasAttribute("name") && node.value !== value) node.value = value;
}

function updateChildren(parent, next) {
  const identityOf = (node) => `${node.nodeName} ${node.dataset?.key ?? ""}`;
  const spare = Map.groupBy(parent.childNodes, identityOf);
  const wanted = [...next.childNodes].map((child) => {
    const kept = spare.get(identityOf(child))?.shift();
    if (kept) update(kept, child);
    return kept ?? child;
  });
  for (const unused of [...spare.values()].flat()) unused.remove();
  wanted.forEach((child, i) => {
    if (parent.childNodes[i] !== child) parent.insertBefore(child, parent.childNodes[i] ?? null);
  });
}
