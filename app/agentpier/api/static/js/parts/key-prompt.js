// Asks for a key when the server wants one.

import { request, savedKey, switchKey } from "../api.js";
import { h } from "../dom.js";
import { field } from "./controls.js";

export function askForKey() {
  const input = h("input", {
    name: "api-key",
    type: "password",
    required: true,
    autocomplete: "off",
    pattern: "[ -~]+",
    title: "A key has only ASCII characters.",
  });
  const problem = h(
    "p.problem",
    { role: "alert" },
    savedKey() && "The saved key is no longer valid.",
  );

  async function submit(event) {
    event.preventDefault();
    const key = input.value.trim();
    try {
      await request("v1/models", { key });
      switchKey(key);
    } catch (error) {
      problem.textContent = error.message;
      input.select();
    }
  }

  const dialog = h(
    "dialog.key-prompt",
    { "aria-labelledby": "key-title", onclose: () => dialog.showModal() },
    h(
      "form",
      { onsubmit: submit },
      h("img", { src: "static/icon.svg", alt: "" }),
      h("h1", { id: "key-title" }, "This server needs a key"),
      h(
        "p",
        "The admin key, ",
        h("code", "AP_API_KEY"),
        ", shows everything. A client key shows its own runs.",
      ),
      field("API key", input),
      problem,
      h("button.button.primary", "Continue"),
      h("small", "The key is kept in this tab only."),
    ),
  );
  document.body.append(dialog);
  dialog.showModal();
}
