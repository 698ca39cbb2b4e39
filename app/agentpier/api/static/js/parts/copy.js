// The button that copies a secret, a link or a block of code.

import { h, show } from "../dom.js";
import { sleep } from "../pace.js";

const CONFIRM_MS = 1500;

/** It copies the `code` element that has the same `figure` around it. */
export const copyButton = (selector) =>
  h(selector, { type: "button", "aria-live": "polite", onclick: copy }, "Copy");

export const copyable = (text) =>
  h("figure.copyable", h("code", text), copyButton("button.button"));

async function copy({ currentTarget: button }) {
  const code = button.closest("figure").querySelector("code");
  try {
    await navigator.clipboard.writeText(code.textContent.replace(/\n$/, ""));
  } catch {
    // A page that came over plain HTTP has no `clipboard`, and only the older way.
    getSelection().selectAllChildren(code);
    if (!document.execCommand("copy")) return show(button, "Copy it by hand");
  }
  show(button, "Copied");
  await sleep(CONFIRM_MS);
  show(button, "Copy");
}
