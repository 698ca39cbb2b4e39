// Modal forms. A dialog outlives a change of page, so that no secret or error is lost with one.

import { h, show } from "../dom.js";
import { prose } from "./widgets.js";

let opened = 0;

/**
 * Shows `body`, and calls `submit(form)` until that succeeds. Gives what it returned, or null if
 * the user cancels. With `isFinal`, the action's button is the only way out.
 */
export function ask({ title, body, action, tone = "primary", submit = () => true, isFinal }) {
  const { promise, resolve } = Promise.withResolvers();
  const titleId = `dialog-${++opened}`;
  const problem = h("p.problem", { role: "alert" });
  // The second half of a double click would land on the next dialog, and dismiss its secret.
  const button = h(`button.button.${tone}`, { onclick: ({ detail }) => detail < 2 }, action);
  let isBusy = false;
  let result = null;

  async function onsubmit(event) {
    event.preventDefault();
    if (isBusy) return;
    button.ariaDisabled = isBusy = true;
    form.querySelector("[aria-invalid]")?.removeAttribute("aria-invalid");
    try {
      result = await submit(form);
      dialog.close();
    } catch (error) {
      show(problem, prose(error.message));
      point(form.elements[error.param]);
    }
    button.ariaDisabled = isBusy = false;
  }

  function onclose() {
    // A browser lets a second Escape through, whatever the page answers to the first.
    if (result === null && (isBusy || isFinal)) return dialog.showModal();
    dialog.remove();
    // A row is held for as long as it has the focus, and one that was just removed must go.
    if (result && tone === "danger") document.activeElement.blur();
    resolve(result);
  }

  const cancel = h("button.button", { type: "button", onclick: () => dialog.close() }, "Cancel");
  const form = h(
    "form",
    { onsubmit, autocomplete: "off" },
    h("h2", { id: titleId }, title),
    body,
    h("footer", problem, h("div.actions", !isFinal && cancel, button)),
  );
  const dialog = h("dialog", { "aria-labelledby": titleId, onclose }, form);
  document.body.append(dialog);
  dialog.showModal();
  return promise;
}

function point(control) {
  if (!control) return;
  control.ariaInvalid = true;
  control.closest("details")?.setAttribute("open", "");
  control.focus();
}

/** The hint is no part of the control's name, but a screen reader reads it next. */
export function field(label, control, hint) {
  control.id = `field-${control.name}`;
  if (hint) control.setAttribute("aria-describedby", `${control.id}-hint`);
  return h(
    "div.field",
    h("label", { for: control.id }, label),
    control,
    hint && h("small", { id: `${control.id}-hint` }, prose(hint)),
  );
}

export function copyable(text) {
  const code = h("code", text);
  async function onclick({ currentTarget: button }) {
    getSelection().selectAllChildren(code);
    // Over plain HTTP, other hosts than this machine have only the older way.
    const isCopied = await (navigator.clipboard?.writeText(text).then(
      () => true,
      () => false,
    ) ?? document.execCommand("copy"));
    button.textContent = isCopied ? "Copied" : "Copy it by hand";
  }
  const button = h("button.button", { type: "button", "aria-live": "polite", onclick }, "Copy");
  return h("div.copyable", code, button);
}
