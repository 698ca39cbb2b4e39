// Chat with any model or profile. It is built once, so a conversation outlives a look elsewhere.

import { get } from "../api.js";
import { h, show } from "../dom.js";
import { approvalList } from "../parts/approval.js";
import { exchange, newConversation } from "../parts/exchange.js";
import { warnings } from "../parts/health.js";
import { empty, heading } from "../parts/widgets.js";
import { on, session } from "../session.js";

const NEAR_THE_END_PX = 80;

let conversation = newConversation();
let answering = null;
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
const button = h("button.button.primary", "Send");
const intro = h("div.stack");
const thread = h("div.thread", { role: "log", "aria-label": "Conversation", tabindex: -1 });
const approvals = approvalList((call) => conversation.runs.has(call.run_id), { home: thread });
const scroller = h("div.scroller", { onscroll }, intro, thread, approvals);
const composer = h(
  "form.composer",
  { onsubmit },
  prompt,
  h("div.spread", h("label", "Model", model), names, button),
);

const growth = new ResizeObserver(() => isAtEnd && scroller.scrollTo(0, scroller.scrollHeight));
growth.observe(thread);
growth.observe(approvals);

export function playgroundPage(element, { query, signal }) {
  const reset = h("button.button", { onclick: startOver }, "New chat");
  element.classList.add("playground");
  element.append(
    heading("Playground", "Real requests, made with your key.", reset),
    scroller,
    composer,
  );
  if (query.has("model")) model.value = query.get("model");
  // Leaving the page reset the scroll, which is not the reader going up.
  [isAtEnd, lastTop] = [true, 0];
  scroller.scrollTo(0, scroller.scrollHeight);
  prompt.focus();
  on("change", drawIntro, signal);
  on("gap", listModels, signal);
  drawIntro();
  listModels();
}

async function listModels() {
  // The names are only suggestions: any can be typed.
  const { data } = await get("v1/models").catch(() => ({ data: [] }));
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
  conversation = newConversation();
  thread.replaceChildren();
  drawIntro();
  prompt.focus();
}

/** The thread can grow between a scroll and its event, so only going up counts as leaving. */
function onscroll() {
  const { scrollHeight, scrollTop, clientHeight } = scroller;
  if (scrollHeight - scrollTop - clientHeight < NEAR_THE_END_PX) isAtEnd = true;
  else if (scrollTop < lastTop) isAtEnd = false;
  lastTop = scrollTop;
}

function onkeydown(event) {
  if (event.key === "Escape") answering?.abort();
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  if (!answering) send();
}

function onsubmit(event) {
  event.preventDefault();
  if (answering) answering.abort();
  else send();
}

async function send() {
  const question = { role: "user", content: prompt.value };
  if (!question.content.trim()) return;
  const { messages } = conversation;
  const reply = h("article.reply");
  thread.append(h("p.question", question.content), reply);
  drawIntro();
  prompt.value = "";
  isAtEnd = true;
  answering = new AbortController();
  button.textContent = "Stop";
  const content = await exchange(reply, {
    model: model.value.trim() || model.placeholder,
    messages: [...messages, question],
    conversation,
    signal: answering.signal,
  });
  // Some providers refuse an empty turn, so a question that got no answer is handed back.
  if (content) messages.push(question, { role: "assistant", content });
  else if (!answering.signal.aborted) prompt.value ||= question.content;
  answering = null;
  button.textContent = "Send";
}
