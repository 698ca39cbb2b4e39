// The form above the list of runs.

import { h } from "../dom.js";
import { localTime } from "../format.js";
import { choice, field, filterForm } from "./controls.js";
import { icon } from "./icons.js";

const OUTCOMES = ["running", "success", "error", "cancelled", "interrupted"];
const NAMES = { served_model: "Served by", key: "Key", source: "Source" };
const TIMES = { since: "From", until: "Before" };
const WIDE = "(min-width: 761px)";

/** `filters` gives what is filled in, as `/runs` and the page's address take it. */
export function runFilters(query, onchange) {
  const text = (name, placeholder) =>
    h("input", { name, value: query.get(name), placeholder, maxlength: 256, spellcheck: "false" });
  const time = (name) =>
    h("input", {
      name,
      type: "datetime-local",
      step: 1,
      value: query.get(name) && localTime(query.get(name)),
    });
  const outcomes = { "": "Any", ...Object.fromEntries(OUTCOMES.map((name) => [name, name])) };
  const isUsed = Object.keys({ ...NAMES, ...TIMES }).some((name) => query.has(name));
  const element = filterForm(
    { onchange },
    field("Id", text("id", "run_…, chatcmpl-… or resp_…")),
    field("Outcome", choice({ name: "outcome" }, outcomes, query.get("outcome"))),
    field("Model", text("model")),
    field("User", text("user")),
    h(
      "details",
      { open: isUsed || matchMedia(WIDE).matches },
      h("summary", icon("chevron"), "More filters"),
      h(
        "div.filters",
        Object.entries(NAMES).map(([name, label]) => field(label, text(name))),
        Object.entries(TIMES).map(([name, label]) => field(label, time(name))),
      ),
    ),
  );

  function filters() {
    const given = [...new FormData(element)].filter(([, value]) => value.trim());
    const read = (name, value) => (name in TIMES ? Date.parse(value) / 1000 : value.trim());
    return Object.fromEntries(given.map(([name, value]) => [name, read(name, value)]));
  }

  return { element, filters };
}
