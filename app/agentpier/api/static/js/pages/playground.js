// Chat with any model or profile. It is built once, so a conversation outlives a look elsewhere.

import { get } from "../api.js";
import {
  isLeftOut,
  newConversation,
  saveConversation,
  savedConversation,
} from "../conversation.js";
import { h, show } from "../dom.js";
import { approvalList } from "../parts/approval.js";
import { button } from "../parts/controls.js";
import { abandon, exchange } from "../parts/exchange.js";
import { warnings } from "../parts/health.js";
import { turnView } from "../parts/turn.js";
import { empty, heading, notice } from "../parts/widgets.js";
import { on, session } from "../session.js";

const NEAR_THE_END_PX = 80;

let conversation;
let views = [];
/** Stops the answer that is under way. */
let answering = null;
/** Ends the last turn's list of approvals, which outlasts its answer to show how each call ended. */
let watching = new AbortController();
let approvals;
let isAtEnd = true;
let lastTop = 0;

const names = h("datalist", { id: "model-names" });
const model = h("input.model-name", {
  "aria-label": "Model",
  list: names.id,
  placeholder: "auto",
  spellcheck: "false",
});
const prompt = h("textarea", {
  "aria-label": "Message",
  placeholder: "Send a message",
  rows: 2,
  onkeydown,
});
const sendOrStop = h("button.button.primary", "Send");
const intro = h("div.stack");
const thread = h("div.thread", { role: "log", "aria-label": "Conversation", tabindex: -1 });
const unsaved = h("div.stack");
const scroller = h("div.scroller", { onscroll }, intro, thread, unsaved);
const composer = h(
  "form.composer",
  { onsubmit },
  prompt,
  h("div.spread", h("label", "Model", model), names, sendOrStop),
);

new ResizeObserver(followTheEnd).observe(thread);

export function playgroundPage(element, { query, signal }) {
  const reset = button("New chat", startOver);
  element.classList.add("playground");
  element.append(
    heading("Playground", "Real requests, made with your key.", reset),
    scroller,
    composer,
  );
  if (!conversation) restore();
  if (query.has("model")) {
    model.value = query.get("model");
    // Left in the address, it would undo a later choice on the way back from a run.
    history.replaceState(null, "", "#/playground");
  }
  // Leaving the page reset the scroll, which is not the reader going up.
  [isAtEnd, lastTop] = [true, 0];
  scroller.scrollTo(0, scroller.scrollHeight);
  prompt.focus();
  on("change", drawIntro, signal);
  on("setup", listModels, signal);
  on("gap", listModels, signal);
  model.addEventListener("focus", listModels, { signal });
  addEventListener("keydown", stopOnEscape, { signal });
  drawIntro();
  listModels();
}

function restore() {
  const { picked = "", typed = "", ...saved } = savedConversation() ?? newConversation();
  [conversation, model.value, prompt.value] = [saved, picked, typed];
  for (const view of conversation.turns.map(addView)) {
    if (!view.turn.ending) abandon(view.turn).then(view.draw).then(save);
    view.draw();
  }
  addEventListener("pagehide", save);
}

function save() {
  const isSaved = saveConversation({ ...conversation, picked: model.value, typed: prompt.value });
  const text = "It is too long for the browser to keep, so a reload will end it.";
  show(unsaved, !isSaved && notice("warn", "This conversation is not saved", text));
}

function addView(turn) {
  const view = turnView(turn);
  views.push(view);
  thread.append(view.element);
  return view;
}

async function listModels() {
  // The names are only suggestions: any can be typed.
  const { data } = await get("v1/models", { chat: true }).catch(() => ({}));
  if (!data) return;
  show(
    names,
    data.map(({ id, description }) => h("option", { value: id }, description)),
  );
  if (data.length) model.placeholder = data.some(({ id }) => id === "auto") ? "auto" : data[0].id;
}

function drawIntro() {
  const hint = "Name a profile to use its tools. Reasoning and tool calls appear as they happen.";
  show(
    intro,
    !thread.firstChild && [warnings(session.runtime), empty("playground", "Ask anything", hint)],
  );
}

function startOver() {
  answering?.abort();
  setAnswering(null);
  dropApprovals();
  [conversation, views] = [newConversation(), []];
  thread.replaceChildren();
  save();
  drawIntro();
  prompt.focus();
}

function followTheEnd() {
  // Scrolling would put another call's buttons under a pointer that is aiming at one.
  const isAiming = matchMedia("(hover)").matches && thread.querySelector(".approval:hover");
  if (!isAtEnd || (isAiming && thread.querySelector(".approval ~ .approval:not(.settled)"))) return;
  const before = scroller.scrollTop;
  scroller.scrollTo(0, scroller.scrollHeight);
  if (scroller.scrollTop !== before) approvals?.steady();
}

/** The thread can grow between a scroll and its event, so only going up counts as leaving. */
function onscroll() {
  const { scrollHeight, scrollTop, clientHeight } = scroller;
  if (scrollHeight - scrollTop - clientHeight < NEAR_THE_END_PX) isAtEnd = true;
  else if (scrollTop < lastTop) isAtEnd = false;
  lastTop = scrollTop;
}

function stopOnEscape({ key, isComposing }) {
  if (key === "Escape" && !isComposing) answering?.abort();
}

function onkeydown(event) {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  if (!answering) sendQuestion();
}

function onsubmit(event) {
  event.preventDefault();
  if (answering) answering.abort();
  else sendQuestion();
}

function setAnswering(controller) {
  answering = controller;
  sendOrStop.textContent = controller ? "Stop" : "Send";
}

function dropApprovals() {
  watching.abort();
  approvals?.remove();
  [watching, approvals] = [new AbortController(), null];
}

async function sendQuestion() {
  const question = prompt.value;
  if (!question.trim()) return;
  dropApprovals();
  if (conversation.turns.at(-1)?.wasHandedBack) {
    conversation.turns.pop();
    views.pop().element.remove();
  }
  const turn = { question, model: model.value.trim() || model.placeholder, text: "", steps: [] };
  conversation.turns.push(turn);
  const view = addView(turn);
  const stop = new AbortController();
  setAnswering(stop);
  drawIntro();
  prompt.value = "";
  isAtEnd = true;

  function onChange() {
    view.draw();
    const hasAsked = turn.steps.some(({ kind }) => kind === "approval");
    if (approvals || !hasAsked || answering !== stop) return;
    approvals = approvalList({ run_id: turn.runId }, { signal: watching.signal, home: thread });
    view.calls.append(approvals);
  }

  const clock = setInterval(view.draw, 1000);
  await exchange(conversation, { signal: stop.signal, onChange });
  clearInterval(clock);
  if (answering !== stop) return;
  turn.wasHandedBack = isLeftOut(turn) && !prompt.value.trim();
  if (turn.wasHandedBack) prompt.value = question;
  setAnswering(null);
  save();
}
