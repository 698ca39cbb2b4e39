// A call's arguments, to read and to edit. Long text is taken out of the JSON and shown as text.

import { parse } from "../api.js";
import { diff, linesOf } from "../diff.js";
import { h } from "../dom.js";
import { json, plural, second } from "../format.js";
import { payload } from "./widgets.js";

const LONG_CHARS = 120;
const CONTEXT_LINES = 3;
const OLD_TEXT = /(?<=^|\.)old(?=_?(text|string|str)$)/i;
const NEW_TEXT = /(?<=^|\.)new(?=_?(text|string|str)$)/i;
const MARK = "‹";

/** Text with its invisible characters as escapes, so that an approver sees all of it. */
export const spelledOut = (text) =>
  text.replace(/[^\n\t -~]+/g, (unusual) => json(unusual).slice(1, -1));

const markFor = (name) => `${MARK}${name}, below›`;
const isRecord = (value) => value && typeof value === "object" && !JSON.isRawJSON?.(value);

/** `outline` is JSON with a mark in place of each of the `texts`, which are `[name, text]`. */
export function takeApart(call, values = call.arguments) {
  const texts = new Map();
  function outline(value, path) {
    if (Array.isArray(value)) return value.map((item, at) => outline(item, `${path}[${at}]`));
    if (isRecord(value)) {
      const field = ([name, item]) => [name, outline(item, path ? `${path}.${name}` : name)];
      return Object.fromEntries(Object.entries(value).map(field));
    }
    if (typeof value !== "string") return value;
    const isOfFile = OLD_TEXT.test(path) || NEW_TEXT.test(path) || path === writtenText(call);
    // Text that looks like a mark is taken out too, so that each mark is one of ours.
    const isLong = value.length > LONG_CHARS || value.includes("\n") || value.startsWith(MARK);
    if (!isOfFile && !isLong) return value;
    let name = spelledOut(path);
    while (texts.has(name)) name += "′";
    texts.set(name, value);
    return markFor(name);
  }
  return { outline: json(outline(values, "")), texts: [...texts] };
}

/** The arguments that the parts stand for. Throws a `SyntaxError` that says what is wrong. */
export function putTogether({ outline, texts }) {
  const marked = new Map(texts.map(([name, text]) => [markFor(name), text]));
  function fill(value) {
    if (Array.isArray(value)) return value.map(fill);
    if (isRecord(value))
      return Object.fromEntries(Object.entries(value).map(([name, item]) => [name, fill(item)]));
    if (marked.has(value)) return marked.get(value);
    if (typeof value === "string" && value.startsWith(MARK))
      throw new SyntaxError(`${value} stands for no text.`);
    return value;
  }
  const values = parse(outline);
  if (!isRecord(values) || Array.isArray(values))
    throw new SyntaxError("They must be one object, in braces.");
  return fill(values);
}

/** The argument with which a call replaces a whole file of the workspace, if it does. */
export const writtenText = ({ tool }) =>
  ["files.write_file", "claude.Write"].includes(tool) ? "content" : null;

/** `file` is the server's word on the file that the call would replace. */
export function argumentsView(call, { outline, texts }, file) {
  const byName = new Map(texts);
  const shownAsOld = new Set();
  const views = texts.map(([name, text]) => {
    const oldName = NEW_TEXT.test(name) && name.replace(NEW_TEXT, "old");
    if (byName.has(oldName)) {
      shownAsOld.add(oldName);
      return changeView(`${oldName} → ${name}`, byName.get(oldName), text);
    }
    if (name !== writtenText(call) || !file) return textView(name, text);
    if (typeof file.text === "string")
      return changeView(`${name}, against the file at ${second(file.readAt)}`, file.text, text);
    return textView(name, text, file.problem ?? "This is a new file.");
  });
  return [payload("Arguments", outline), views.filter((_, at) => !shownAsOld.has(texts[at][0]))];
}

const hasWindowsEndings = (text) => text.includes("\r\n") && !/(?<!\r)\n/.test(text);

function textView(name, text, note) {
  const isWindows = hasWindowsEndings(text);
  const about = `${name} · ${plural(linesOf(text).length, "line")}${isWindows ? ", CRLF" : ""}`;
  return h(
    "figure.payload",
    h("figcaption", about, note && ` · ${note}`),
    h("pre", spelledOut(isWindows ? text.replaceAll("\r\n", "\n") : text)),
  );
}

function changeView(title, before, after) {
  const isWindows = hasWindowsEndings(before) && hasWindowsEndings(after);
  const rows = diff(before, after);
  const lines = (sign) => rows.filter((row) => row[0] === sign).length;
  const groups = [];
  for (const [sign, line] of rows) {
    if (groups.at(-1)?.sign !== sign) groups.push({ sign, lines: [] });
    const text = spelledOut(line.replace(isWindows ? /\r\n$/ : /\n$/, ""));
    groups.at(-1).lines.push(`${sign} ${text}\n`);
  }
  return h(
    "figure.payload",
    h("figcaption", `${title} · ${plural(lines("+"), "line")} added, ${lines("-")} removed`),
    h("div.diff.code", groups.map(groupView)),
  );
}

function groupView({ sign, lines }) {
  if (sign !== " ") return h(sign === "+" ? "ins" : "del", lines.join(""));
  if (lines.length <= 3 * CONTEXT_LINES) return h("div", lines.join(""));
  const between = lines.slice(CONTEXT_LINES, -CONTEXT_LINES);
  return [
    h("div", lines.slice(0, CONTEXT_LINES).join("")),
    h("details", h("summary", plural(between.length, "unchanged line")), between.join("")),
    h("div", lines.slice(-CONTEXT_LINES).join("")),
  ];
}

/** Calls `onChange` with all the parts whenever one is edited. */
export function argumentsEditor(parts, onChange) {
  const field = (name, text, change) =>
    h(
      "label.payload",
      h("span", name),
      h(
        "textarea.code",
        {
          "aria-label": name,
          spellcheck: "false",
          autocapitalize: "off",
          rows: Math.min(linesOf(text).length + 1, 24),
          oninput: ({ target }) => onChange((parts = { ...parts, ...change(target.value) })),
        },
        text,
      ),
    );
  const textField = ([name, text], at) =>
    field(name, text, (typed) => {
      // A text box turns every line ending into `\n`.
      const edited = hasWindowsEndings(text) ? typed.replaceAll("\n", "\r\n") : typed;
      return { texts: parts.texts.with(at, [name, edited]) };
    });
  return [
    field("Arguments", parts.outline, (outline) => ({ outline })),
    parts.texts.map(textField),
  ];
}
