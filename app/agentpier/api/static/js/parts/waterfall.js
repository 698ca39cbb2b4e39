// A run's steps as bars on one time axis. A row opens to show what happened in it.

import { h } from "../dom.js";
import { duration } from "../format.js";
import { icon } from "./icons.js";
import { describe } from "./step.js";
import { prose, tag, toneOf } from "./widgets.js";

const INFERRED =
  "Inferred from the harness's messages rather than observed, so its timing is approximate.";

/** `opened` holds the keys of the open rows, and `toggle` is given the key of a clicked one. */
export function waterfall(steps, { start, end, opened, toggle }) {
  const share = (seconds) => `${(100 * seconds) / (end - start || 1)}%`;

  function row(step) {
    const { name, note, why, state, isInstant, details } = describe(step);
    const seconds = Math.max((step.end ?? end) - step.start, 0);
    const isOpen = opened.has(step.key);
    const opener = details && { "aria-expanded": String(isOpen), onclick: () => toggle(step.key) };
    return h(
      "li.step",
      { key: step.key, "data-kind": step.kind, style: `--depth: ${step.depth}` },
      h(
        details ? "button.step-line" : "div.step-line",
        opener ?? {},
        h(
          "span.step-name.named",
          details && icon("chevron"),
          h("b", { title: name }, name),
          step.isSynthetic && tag("synthetic", INFERRED),
          h(toneOf(state) === "bad" ? "span.cause" : "span.muted", { title: note || null }, note),
        ),
        h(
          "span.track",
          h("span.bar", {
            "data-tone": toneOf(state),
            "data-synthetic": step.isSynthetic,
            style: `left: ${share(step.start - start)}; width: ${share(seconds)}`,
          }),
        ),
        h("span.step-time", !isInstant && duration(seconds * 1000)),
      ),
      why && h("p.step-why", prose(why)),
      isOpen && h("div.step-details", details()),
    );
  }

  const ticks = [0, 0.5, 1].map((part) => h("span", duration((end - start) * part * 1000)));
  return [
    h("div.step-line.ruler", { "aria-hidden": "true" }, h("span"), h("span.ticks", ticks)),
    h("ol.waterfall", steps.map(row)),
  ];
}
