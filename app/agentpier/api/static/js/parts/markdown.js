// An answer as formatted text. The server parses it, and the elements are built here.

import { send } from "../api.js";
import { h, show } from "../dom.js";
import { paced, sleep } from "../pace.js";
import { copyButton } from "./copy.js";
import { outsideLink } from "./widgets.js";

const MAX_CHARS = 100_000;
const REST_MS = 50;
/** More text can still join the last block to the one before it, as with a list's next number. */
const OPEN_BLOCKS = 2;
const LINK_DEFINITION = /^ {0,3}\[.+\]:/m;

/**
 * `update` takes the text so far. Only its last blocks are parsed and drawn again, so a long answer
 * stays smooth. Text that has not been formatted shows as it is.
 */
export function markdownView() {
  const [settled, open, plain] = [h("div"), h("div"), h("p.plain")];
  const element = h("div.markdown", settled, open, plain);
  let text = "";
  let isOver = false;
  let settledChars = 0;
  let formattedChars = 0;

  const format = paced(async () => {
    const began = performance.now();
    if (isOver && settledChars && text.length <= MAX_CHARS && LINK_DEFINITION.test(text))
      settledChars = 0;
    const piece = text.slice(settledChars, settledChars + MAX_CHARS).toWellFormed();
    const isNew = settledChars + piece.length !== formattedChars || isOver;
    const blocks = isNew && (await blocksOf(piece));
    if (blocks) draw(blocks, piece);
    show(plain, text.slice(formattedChars));
    await sleep(performance.now() - began);
  }, REST_MS);

  function draw(blocks, piece) {
    const done = blocks.splice(0, Math.max(blocks.length - OPEN_BLOCKS, 0));
    if (!settledChars) settled.replaceChildren();
    // Those that are done keep their elements, and so a selection or the focus in them.
    show(open, [...done, ...blocks].map(build));
    settled.append(...[...open.childNodes].slice(0, done.length));
    formattedChars = settledChars + piece.length;
    if (!done.length) return;
    settledChars += piece.split("\n", blocks[0].line).join("\n").length + 1;
    if (formattedChars < text.length) format();
  }

  function update(latest, hasEnded) {
    const lines = latest.replace(/\r\n?/g, "\n");
    if (lines === text && hasEnded === isOver) return;
    [text, isOver] = [lines, hasEnded];
    if (!formattedChars) show(plain, text);
    if (text) format();
  }

  return { element, update };
}

const blocksOf = (text) =>
  send("POST", "markdown", { text })
    .then(({ blocks }) => blocks)
    .catch(() => null);

function build(node) {
  if (typeof node === "string") return node;
  const { tag, attributes = {} } = node;
  const children = node.children?.map(build) ?? [];
  if (tag === "pre") return codeBlock(attributes.language, children);
  if (tag === "a") return outsideLink(attributes.href, children);
  if (tag === "table") return h("div.sideways", { tabindex: 0 }, h("table", children));
  // The page's own headings rank above those of an answer.
  if (/^h\d$/.test(tag)) return h(`h${Math.min(+tag[1] + 1, 6)}`, children);
  return h(tag, attributes, children);
}

const codeBlock = (language, code) =>
  h(
    "figure.code-block",
    h("figcaption", h("span", language), copyButton("button")),
    h("pre", { tabindex: 0 }, h("code", code)),
  );
