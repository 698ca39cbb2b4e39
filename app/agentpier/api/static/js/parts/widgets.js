// The small pieces that every page is made of.

import { h } from "../dom.js";
import { json } from "../format.js";
import { toggleTheme } from "../theme.js";
import { icon } from "./icons.js";

const TONES = {
  good: ["success", "done", "active", "signed in"],
  bad: ["error", "interrupted", "failed", "denied", "rejected"],
  warn: ["waiting", "needs approval", "expired", "displaced"],
  busy: ["running"],
};

export const toneOf = (state) => Object.keys(TONES).find((tone) => TONES[tone].includes(state));

export const badge = (state, tone = toneOf(state)) => h("span.badge", { "data-tone": tone }, state);

export const tag = (text, title) => h("span.tag", { title }, text);

export const heading = (title, lead, ...actions) =>
  h("header.heading", h("h1", title), h("p", lead), h("div.actions", actions));

export const card = (title, aside, ...body) =>
  h("section.card", h("header", h("h2", title), h("div.aside", aside)), body);

export const empty = (iconName, title, ...text) =>
  h("div.empty", icon(iconName), h("h2", title), h("p", text));

export const emptyCard = (...parts) => h("section.card", empty(...parts));

export const notice = (tone, title, text, ...more) =>
  h("div.notice", { "data-tone": tone }, h("strong", title), h("p", prose(text), more));

/** The server's own messages mark names with backticks. */
export const prose = (text) => text.split("`").map((part, i) => (i % 2 ? h("code", part) : part));

/** Rows of `[name, value]`. Those without a value are left out. */
export const facts = (...rows) =>
  h(
    "dl.facts",
    rows.map(([name, value]) => value != null && h("div", h("dt", name), h("dd", value))),
  );

/** Text or data from a model or a tool, exactly as it came. */
export const payload = (title, value) =>
  value != null &&
  h(
    "figure.payload",
    h("figcaption", title),
    h("pre", { tabindex: 0 }, typeof value === "string" ? value : json(value)),
  );

/** A column is `{title, cell, style}`; the styles are `number`, `wide`, `whole` and `roomy`. */
export function table(columns, rows, keyOf) {
  const cell = (name, { style }, content) => h(name, { class: style }, content);
  return h(
    "table",
    h(
      "thead",
      h(
        "tr",
        columns.map((column) => cell("th", column, column.title)),
      ),
    ),
    h(
      "tbody",
      rows.map((row) =>
        h(
          "tr",
          { key: keyOf(row) },
          columns.map((column) => cell("td", column, column.cell(row))),
        ),
      ),
    ),
  );
}

/** It opens in another tab, which learns nothing of this one. */
export const outsideLink = (href, label, style) =>
  h("a", { class: style, href, title: href, target: "_blank", rel: "noopener noreferrer" }, label);

export const railItem = (name, attributes, iconName, text) =>
  h(`${name}.rail-item`, { title: text, ...attributes }, icon(iconName), h("span", text));

export const themeButton = () =>
  railItem("button", { onclick: toggleTheme }, "theme", "Switch theme");
