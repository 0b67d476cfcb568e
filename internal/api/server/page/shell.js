// What surrounds every view: navigation, coverage, and signing in.

import { token } from "./api.js";
import { h } from "./dom.js";
import { addressOf } from "./route.js";

const themeKey = "shardkeeper.theme";

export function applyTheme() {
  document.documentElement.style.colorScheme = localStorage.getItem(themeKey) ?? "";
}

function toggleTheme() {
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  if (localStorage.getItem(themeKey)) localStorage.removeItem(themeKey);
  else localStorage.setItem(themeKey, system === "dark" ? "light" : "dark");
  applyTheme();
}

// masthead takes the coverage as [text, tone], or false before the user has signed in.
// viewer is the user's name if they see only their own findings.
export function masthead(view, coverage, viewer, onSignOut) {
  const link = (name, label) => h("a", { href: addressOf(name), "aria-current": name === view && "page" }, label);
  return h("header", { class: "masthead" },
    h("button", { class: "skip", type: "button", onclick: () => document.querySelector("h1")?.focus() }, "Skip to the content"),
    h("a", { class: "brand", href: addressOf("overview") }, h("img", { src: "page/icon.svg", alt: "" }), "Shardkeeper"),
    coverage && h("nav", { "aria-label": "Views" },
      link("overview", "Overview"), link("findings", "Findings"), link("exemptions", "Exemptions"), link("history", "History"),
      link("pod-security", "Pod Security"), !viewer && link("pool", "Pool")),
    h("span", { class: "spacer" }),
    coverage && h("span", { id: "coverage", key: "coverage", class: `badge ${coverage[1]}`, role: "status" }, coverage[0]),
    h("button", { type: "button", key: "theme", onclick: toggleTheme, "aria-label": "Switch between light and dark",
      title: "Switch between light and dark" }, "◐"),
    token.get() && h("button", { type: "button", key: "leave", onclick: onSignOut }, "Sign out"));
}

export function signIn(failure, onToken) {
  const onsubmit = (event) => {
    event.preventDefault();
    onToken(event.target.elements.token.value.trim());
  };
  return h("form", { class: "panel sign-in", onsubmit },
    h("h1", null, "Sign in"),
    h("p", null, "This pool needs a bearer token that has the ", h("code", null, "api"), " grant. If it has ",
      h("code", null, "api=rbac"), ", your Kubernetes token will do. The token is kept until this tab is closed."),
    h("label", null, "Token",
      h("input", { id: "token", type: "password", required: true, pattern: "\\s*[!-~]+\\s*", autocomplete: "off" })),
    token.get() && h("p", { class: "refusal", role: "alert" }, `That token was refused: ${failure.message}.`),
    h("button", { type: "submit" }, "Sign in"));
}
