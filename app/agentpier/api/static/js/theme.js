// Light or dark: the system's choice, until the user makes one.

const ITEM = "agentpier.theme";
const root = document.documentElement;

root.dataset.theme = localStorage.getItem(ITEM) ?? "";

export function toggleTheme() {
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  const next = (root.dataset.theme || system) === "dark" ? "light" : "dark";
  root.dataset.theme = next === system ? "" : next;
  localStorage.setItem(ITEM, root.dataset.theme);
}
