// The form that an MCP server asks to have filled in. Its schema is flat: text, numbers and choices.

import { parse } from "../api.js";
import { h } from "../dom.js";
import { spelledOut } from "./call-arguments.js";

const INPUT_TYPES = { email: "email", uri: "url", date: "date" };
const YES_OR_NO = [
  [true, "Yes"],
  [false, "No"],
];

/** Calls `onChange` with all the values whenever one is edited. A field left empty has none. */
export function questionForm(schema, values, onChange) {
  return Object.entries(schema?.properties ?? {}).map(([name, field]) => {
    const set = (value) => onChange((values = { ...values, [name]: value }));
    const required = Boolean(schema.required?.includes(name));
    const value = Object.hasOwn(values, name) ? values[name] : undefined;
    const title = [spelledOut(String(field.title ?? name)), !required && h("small", " (optional)")];
    const hint = field.description && h("small", spelledOut(String(field.description)));
    if (field.type === "array")
      return h("fieldset.field", h("legend", title), hint, checkboxes(field, value ?? [], set));
    const control = choicesOf(field) ? select : input;
    return h("label.field", h("span", title), hint, control(field, value, required, set));
  });
}

/** Rows of `[value, title]`, in any of the ways in which MCP spells them. */
function choicesOf(field = {}) {
  if (field.type === "boolean") return YES_OR_NO;
  const titled = (field.oneOf ?? field.anyOf)?.filter((each) => "const" in each);
  if (titled?.length) return titled.map((each) => [each.const, each.title ?? each.const]);
  return field.enum?.map((value, at) => [value, field.enumNames?.[at] ?? value]);
}

function select(field, chosen, required, set) {
  const choices = choicesOf(field);
  return h(
    "select",
    { required, onchange: ({ target }) => set(choices[target.selectedIndex - 1]?.[0]) },
    h("option", { value: "", disabled: "default" in field }, "Choose"),
    choices.map(([value, title], at) =>
      h("option", { value: at, selected: value === chosen }, String(title)),
    ),
  );
}

function checkboxes(field, chosen, set) {
  return (choicesOf(field.items) ?? []).map(([value, title]) => {
    const onchange = ({ target }) =>
      set((chosen = target.checked ? [...chosen, value] : chosen.filter((each) => each !== value)));
    const box = h("input", { type: "checkbox", checked: chosen.includes(value), onchange });
    return h("label.check", box, String(title));
  });
}

function input(field, value, required, set) {
  const isNumber = field.type === "number" || field.type === "integer";
  // Through `parse`, a long integer keeps all its digits.
  const number = (text) => (/^[1-9]\d*$/.test(text) ? parse(text) : Number(text));
  const read = (text) => (isNumber ? number(text) : text);
  return h("input", {
    type: isNumber ? "number" : (INPUT_TYPES[field.format] ?? "text"),
    value: value?.rawJSON ?? (value == null ? null : String(value)),
    required,
    min: field.minimum,
    max: field.maximum,
    step: field.type === "number" && "any",
    minlength: field.minLength,
    maxlength: field.maxLength,
    placeholder: field.format === "date-time" && "2030-12-31T09:00:00Z",
    oninput: ({ target: { value: text } }) => {
      const isCleared = !isNumber && "default" in field;
      set(text || isCleared ? read(text) : undefined);
    },
  });
}
