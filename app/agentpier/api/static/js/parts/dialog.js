// Modal forms. A dialog outlives a change of page, so that no secret or error is lost with one.

import { h, show } from "../dom.js";
import { button } from "./controls.js";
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
  const confirm = h(`button.button.${tone}`, { onclick: ({ detail }) => detail < 2 }, action);
  let isBusy = false;
  let result = null;

  async function onsubmit(event) {
    event.preventDefault();
    if (isBusy) return;
    confirm.ariaDisabled = isBusy = true;
    form.querySelector("[aria-invalid]")?.removeAttribute("aria-invalid");
    try {
      result = await submit(form);
      dialog.close();
    } catch (error) {
      show(problem, prose(error.message));
      point(form.elements[error.param]);
    }
    confirm.ariaDisabled = isBusy = false;
  }

  function onclose() {
    // A browser lets a second Escape through, whatever the page answers to the first.
    if (result === null && (isBusy || isFinal)) return dialog.showModal();
    dialog.remove();
    // A row is held for as long as it has the focus, and one that was just removed must go.
    if (result && tone === "danger") document.activeElement.blur();
    resolve(result);
  }

  const cancel = button("Cancel", () => dialog.close());
  const form = h(
    "form",
    { onsubmit, autocomplete: "off" },
    h("h2", { id: titleId }, title),
    body,
    h("footer", problem, h("div.actions", !isFinal && cancel, confirm)),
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
