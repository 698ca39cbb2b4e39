// Buttons, fields and the forms that filter a page.

import { h } from "../dom.js";
import { prose } from "./widgets.js";

/** `style` is a class, such as `primary` or `danger`. It never submits a form. */
export const button = (label, onclick, style) =>
  h(style ? `button.button.${style}` : "button.button", { type: "button", onclick }, label);

/** A `<select>` of `{value: label}`. */
export const choice = (attributes, labels, chosen) =>
  h(
    "select",
    attributes,
    Object.entries(labels).map(([value, label]) =>
      h("option", { value, selected: value === chosen }, label),
    ),
  );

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

/** Enter calls `onsubmit`, if there is one, and never leaves the page. */
export function filterForm({ onsubmit, ...listeners }, ...controls) {
  function submit(event) {
    event.preventDefault();
    onsubmit?.();
  }
  return h("form.filters", { role: "search", onsubmit: submit, ...listeners }, controls);
}

export const searchBox = (label, attributes) =>
  h("input", {
    type: "search",
    "aria-label": label,
    placeholder: label,
    maxlength: 256,
    ...attributes,
  });

/** Steps through a list by its cursors. `cursors` holds that of each page after the first. */
export function pager(cursors, next, load, [back, forth] = ["Previous", "Next"]) {
  function step(label, isPossible, move) {
    function onclick() {
      if (!isPossible) return;
      move();
      load();
    }
    // Not `disabled`, which would drop the focus on the last page.
    return h("button.button", { "aria-disabled": String(!isPossible), onclick }, label);
  }
  return (
    Boolean(next || cursors.length) &&
    h(
      "div.actions",
      step(back, cursors.length > 0, () => cursors.pop()),
      step(forth, Boolean(next), () => cursors.at(-1) === next || cursors.push(next)),
    )
  );
}
