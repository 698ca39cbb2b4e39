// A key's settings: as a form, and in words.

import { h } from "../dom.js";
import { count, localTime, moment, money } from "../format.js";
import { choice, field } from "./controls.js";
import { icon } from "./icons.js";
import { BUDGET_PERIODS } from "./spend.js";

// Each kind makes its `control`, `read`s it (null is the default), and `word`s a value.
const input = (attributes) => (name, value) => h("input", { name, value, ...attributes });
const number = (attributes, word) => ({
  control: input({ type: "number", placeholder: "No limit", ...attributes }),
  read: ({ value }) => (value === "" ? null : Number(value)),
  word,
});
const limit = (placeholder = "No limit") => number({ min: 1, placeholder }, count);
const patterns = (placeholder) => ({
  control: (name, names) => input({ placeholder, spellcheck: "false" })(name, names?.join(", ")),
  read: ({ value }) => value.match(/[^,\s]([^,]*[^,\s])?/g),
  word: (names) => (names.join() === "*" ? "All" : names.join(", ") || "None"),
});
const flag = {
  control: (name, checked) => h("input", { name, type: "checkbox", checked }),
  read: ({ checked }) => checked,
  word: (isOn) => (isOn ? "Yes" : "No"),
};

const SETTINGS = {
  models: {
    label: "Models",
    hint: "Models, profiles or patterns such as `gpt-*`, with commas.",
    ...patterns("All"),
  },
  budget_usd: { label: "Budget (USD)", ...number({ min: 0, step: "any" }, money) },
  budget_period: {
    label: "Budget period",
    control: (name, period) => choice({ name }, BUDGET_PERIODS, period ?? "month"),
    read: ({ value }) => value,
    word: (period) => BUDGET_PERIODS[period],
  },
  expires_at: {
    label: "Expires",
    hint: "In your own time zone. Leave it empty for never.",
    control: (name, time) =>
      input({ type: "datetime-local" })(name, time && localTime(time).slice(0, 16)),
    read: ({ value }) => (value ? new Date(value) / 1000 : null),
    word: moment,
  },
  rpm: { label: "Requests a minute", ...limit() },
  tpm: { label: "Tokens a minute", ...limit() },
  max_concurrent: { label: "Runs at once", ...limit() },
  max_detached: { label: "Background runs at once", ...limit("Its share") },
  user_header: {
    label: "Header that names the user",
    control: input({ placeholder: "None", spellcheck: "false" }),
    read: ({ value }) => value.trim() || null,
    word: String,
  },
  approves: {
    label: "Approves for profiles",
    hint: "It may decide anyone's waiting calls in these profiles.",
    ...patterns("None"),
  },
  can_approve: { label: "May approve its own calls", ...flag },
  can_scrape: { label: "May read /metrics", ...flag },
};

export const labelOf = (name) => SETTINGS[name]?.label ?? name;

export const inWords = (name, value) => (SETTINGS[name]?.word ?? String)(value);

/** The `[label, words]` of each limit and right that a key has. Its budget is shown elsewhere. */
export const settingsOf = (key) =>
  Object.keys(SETTINGS)
    .filter((name) => !name.startsWith("budget_"))
    .filter((name) => name === "models" || (key[name] && key[name].length !== 0))
    .map((name) => [labelOf(name), inWords(name, key[name])]);

/** `changes()` has only what was edited, so that a colleague's change meanwhile is not undone. */
export function keyForm(key = {}) {
  const controls = Object.fromEntries(
    Object.entries(SETTINGS).map(([name, { control }]) => [name, control(name, key[name])]),
  );
  const values = () =>
    Object.entries(controls).map(([name, control]) => [name, SETTINGS[name].read(control)]);
  const row = (name) => field(labelOf(name), controls[name], SETTINGS[name].hint);
  const check = (name) => h("label.check", controls[name], labelOf(name));
  const body = [
    row("models"),
    h("div.abreast", ["budget_usd", "budget_period"].map(row)),
    h("div.abreast", ["rpm", "tpm", "max_concurrent"].map(row)),
    row("expires_at"),
    h(
      "details",
      h("summary", icon("chevron"), "Approvals, users and more"),
      row("approves"),
      ["can_approve", "can_scrape"].map(check),
      h("div.abreast", ["user_header", "max_detached"].map(row)),
    ),
  ];
  const before = values().map((entry) => JSON.stringify(entry));
  const changes = () =>
    Object.fromEntries(values().filter((entry, i) => JSON.stringify(entry) !== before[i]));
  return { body, changes };
}
