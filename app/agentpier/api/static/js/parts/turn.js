// One question of the playground, and all that came of it.

import { hasRunTool, isLeftOut, noteOn } from "../conversation.js";
import { costOf, lacksPrice } from "../costs.js";
import { h, show } from "../dom.js";
import { compact, duration, joined, target } from "../format.js";
import { mayApprove, session } from "../session.js";
import { icon } from "./icons.js";
import { markdownView } from "./markdown.js";
import { describe } from "./step.js";
import { badge, notice, outsideLink, payload } from "./widgets.js";

const QUIET_MS = 2000;
const HUNG_MS = 15_000;
const SIGN_IN_LINK = /https?:\/\/\S+\/oauth\/start\/\S+$/;

/** `calls` is the place for the turn's approvals. */
export function turnView(turn) {
  const [calls, rest] = [h("div.stack"), h("div.words")];
  const views = [passageView()];
  const element = h(
    "div.turn",
    h("p.question", turn.question),
    h("article.reply", views[0].steps, calls, rest),
  );

  function draw() {
    const { ending } = turn;
    const passages = passagesOf(turn);
    element.classList.toggle("left-out", isLeftOut(turn));
    while (views.length < passages.length) {
      // The approvals stay where they are, since moving them would take the focus from a card.
      const [last, next] = [views.at(-1), passageView()];
      calls.before(...(last.answer() ? [last.answer()] : []), next.steps);
      views.push(next);
    }
    for (const [index, view] of views.entries()) {
      const isLast = index === views.length - 1;
      const passage = passages[index] ?? { steps: [], text: "" };
      view.draw(passage, turn, isLast ? calls : view.steps, Boolean(ending) || !isLast);
    }
    show(
      rest,
      (turn.skipped ?? []).map(skippedView),
      ending ? endingView(turn) : waitView(turn),
      footer(turn),
    );
  }

  draw();
  return { turn, element, calls, draw };
}

/** The turn in order. A passage is some steps, and the text that the last of them wrote. */
function passagesOf({ steps, text }) {
  const passages = [{ steps: [], text }];
  for (const step of steps) {
    const last = passages.at(-1);
    last.steps.push(step);
    if (!step.chars || step === steps.at(-1)) continue;
    passages.push({ steps: [], text: last.text.slice(step.chars) });
    last.text = last.text.slice(0, step.chars);
  }
  return passages;
}

function passageView() {
  const steps = h("div.steps");
  let answer = null;
  let shown = "";

  /** The text goes after the element `above`. */
  function draw(passage, turn, above, isOver) {
    const text = passage.text.replace(/^\n+/, "");
    show(
      steps,
      passage.steps.map((step) => stepView(step, turn)),
    );
    // Text can come before the event that gives it to a later passage, and a view only grows.
    if (!text.startsWith(shown)) {
      answer.element.remove();
      answer = null;
    }
    shown = text;
    if (!text) return;
    if (!answer) {
      answer = markdownView();
      answer.element.classList.add("answer");
      above.after(answer.element);
    }
    answer.element.ariaBusy = String(!isOver);
    answer.update(text, isOver);
  }

  return { steps, answer: () => answer?.element, draw };
}

const fold = (key, isOpen, summary, body) =>
  h(
    "details.fold",
    { key, open: isOpen },
    h("summary", icon("chevron"), summary),
    h("div.body", body),
  );

function stepView(step, { ending }) {
  const { name, note, state, details } = describe(step);
  if (step.kind === "model" && step.reasoning)
    return fold(step.key, true, "Reasoning", h("p.reasoning", step.reasoning));
  if (step.kind === "retry") return h("p.muted", { key: step.key }, joined(name, note));
  if (step.kind !== "tool") return [];
  const isWaiting = state === "waiting" && !ending;
  const hint = isWaiting && !mayApprove() && "for the operator to approve it";
  const summary = [
    h("span.named", h("code", name), h("span.muted", hint || (note !== state && note))),
    badge(ending && !step.end ? "cancelled" : state),
  ];
  return fold(step.key, false, summary, details());
}

/** Says what the answer is waiting for, once it has been quiet for a while. */
function waitView({ steps, model, heardAt }) {
  const quiet = Date.now() - heardAt;
  const open = steps.filter(({ end }) => !end);
  const asked = open.find(({ kind }) => kind === "approval");
  // A key that cannot approve gets no card, yet the link is its own to follow.
  if (asked?.url && !session.rights?.can_approve)
    return linkNotice("It waits for you", asked.message, asked.url);
  if (asked) return h("p.waiting", "Waiting for a decision");
  const step = open.at(-1);
  const awaited = step?.tool ?? (step?.model ? target(step) : model);
  const time = duration(Math.floor(quiet / 1000) * 1000);
  if (quiet < HUNG_MS)
    return h("p.waiting", quiet > QUIET_MS && ["Waiting for ", awaited, ticking(` · ${time}`)]);
  const advice =
    "It may be loading, thinking or stuck. You can keep waiting, or stop it with Escape.";
  return notice("warn", [`Nothing has come from ${awaited}`, ticking(` for ${time}`)], advice);
}

/** A screen reader would read the thread's every tick aloud. */
const ticking = (text) => h("span", { "aria-hidden": "true" }, text);

function endingView(turn) {
  const note = noteOn(turn);
  return [
    turn.error ? failureView(turn) : turn.ending === "answered" && finishView(turn),
    isLeftOut(turn) &&
      h("p.muted", "This is left out of the conversation: the model will not get it."),
    turn.error &&
      hasRunTool(turn) &&
      h("p.muted", "A tool has already run, so sending the question again could repeat its work."),
    note &&
      fold(
        "note",
        false,
        "The model is told that this is unfinished",
        payload("Added to the answer", note),
      ),
  ];
}

function failureView({ error: { code, message }, text }) {
  const link = code === "sign_in_required" && SIGN_IN_LINK.exec(message);
  if (link) return linkNotice("Sign in, then ask again", message.slice(0, link.index), link[0]);
  return notice(
    "bad",
    text ? "The request failed part of the way through" : "The request failed",
    message,
  );
}

function skippedView({ toolset, message }) {
  const [title, link] = [`This answer goes without ${toolset}`, SIGN_IN_LINK.exec(message)];
  if (link) return linkNotice(title, message.slice(0, link.index), link[0]);
  return notice("warn", title, message);
}

const linkNotice = (title, text, url) =>
  notice("warn", title, text.trimEnd(), " ", outsideLink(url, url));

function finishView({ finish, text, steps }) {
  const isEmpty = !text.trim();
  if (finish === "content_filter") {
    const what = isEmpty ? "withheld the answer" : "cut the answer short";
    return notice("warn", "The answer was filtered", `The provider's content filter ${what}.`);
  }
  if (!isEmpty) return null;
  const hasReasoned = steps.some(({ reasoning }) => reasoning);
  const why =
    finish === "length"
      ? "The model reached its token limit before it wrote any."
      : `The model ${hasReasoned ? "reasoned, but " : ""}ended its turn without writing any.`;
  return notice("warn", "The answer has no text", why);
}

function footer({ model, ending, finish, runId, sums, steps }) {
  const hasTokens = sums?.input_tokens != null;
  const unpriced = steps.some((step) => step.kind === "model" && lacksPrice(step));
  const figures = joined(
    ending === "stopped" && "Stopped",
    finish === "length" && "Cut off at the token limit",
    sums?.model ?? model,
    sums && duration(sums.duration_ms),
    hasTokens && `${compact(sums.input_tokens + sums.output_tokens)} tokens`,
    hasTokens && costOf({ ...sums, unpriced }),
  );
  return h(
    "footer",
    { key: "footer" },
    h("span", figures),
    runId && h("a", { href: `#/runs/${runId}` }, "Open run"),
  );
}
