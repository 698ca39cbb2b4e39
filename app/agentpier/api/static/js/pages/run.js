// One run. History has its outline; the event stream replays its content while it still holds it.

import { get, request } from "../api.js";
import { h, show } from "../dom.js";
import { followWhileVisible } from "../events.js";
import { count, duration, joined, moment, money } from "../format.js";
import { every, paced } from "../pace.js";
import { approvalList } from "../parts/approval.js";
import { elapsed } from "../parts/run-table.js";
import { stored } from "../parts/step.js";
import { waterfall } from "../parts/waterfall.js";
import {
  badge,
  card,
  empty,
  facts,
  heading,
  notice,
  payload,
  prose,
  target,
} from "../parts/widgets.js";
import { on } from "../session.js";
import { Timeline } from "../timeline.js";
import { listAddress } from "./runs.js";

const REPLAY_MS = 5000;
const STEPS_AT_A_TIME = 200;
const RELOADING = ["agent.llm.end", "agent.conversation.end"];

export function runPage(element, { id, signal }) {
  const timeline = new Timeline();
  const opened = new Set();
  const listening = new AbortController();
  const [top, bottom] = [h("div.stack"), h("div.stack")];
  let shownSteps = STEPS_AT_A_TIME;
  let run;
  let problem;
  element.append(
    top,
    approvalList({ run_id: id }, { signal }),
    bottom,
  );

  const load = paced(
    async () => {
      try {
        run = await get(`runs/${id}`, {}, signal);
        problem = null;
        for (const event of run.events) timeline.add(event, false);
      } catch (error) {
        if (error.status === 404) run = null;
        problem = error.message;
      }
      // A hidden tab gets its replay once it is shown, and is then loaded again.
      const isOver = run !== undefined && run?.outcome !== "running";
      if (isOver && !document.hidden) setTimeout(() => listening.abort(), REPLAY_MS);
      draw();
    },
    300,
    signal,
  );

  const draw = paced(
    () => {
      const back = h("a.back", { href: listAddress }, "Runs");
      if (!run) {
        show(top, back, problem && empty("runs", "This run cannot be shown", problem));
        return show(bottom);
      }
      const { events, steps } = timeline;
      const failure = events.find(({ type }) => type === "agent.error");
      const stop =
        run.outcome === "running" && h("button.button.danger", { onclick: cancel }, "Cancel run");
      const end = Math.max(run.started + elapsed(run) / 1000, events.at(-1)?.time ?? 0);
      show(
        top,
        back,
        heading(
          run.model || "(not read)",
          [badge(run.outcome), " ", h("time", moment(run.started))],
          stop,
        ),
        problem && notice("warn", "That did not work", problem),
        failure && notice("bad", failure.code, stored(failure.message)),
        run.truncated &&
          notice("warn", "Parts are missing", "The run was too large for history to keep whole."),
        figures(run),
      );
      show(
        bottom,
        steps.length > 0 &&
          card(
            "Timeline",
            legend(),
            waterfall(steps.slice(0, shownSteps), { start: run.started, end, opened, toggle }),
            steps.length > shownSteps &&
              h(
                "div.body",
                h(
                  "button.button",
                  { onclick: showMore },
                  `Show more of ${count(steps.length)} steps`,
                ),
              ),
          ),
        routing(run, events[0]),
        run.messages && conversation([...run.messages, ...run.transcript]),
      );
    },
    100,
    signal,
  );

  function toggle(key) {
    if (!opened.delete(key)) opened.add(key);
    draw();
  }

  function showMore() {
    shownSteps += STEPS_AT_A_TIME;
    draw();
  }

  async function cancel() {
    problem = await request(`runs/${id}/cancel`, { body: {} }).then(load, (error) => error.message);
    draw();
  }

  function onEvent(event) {
    timeline.add(event, true);
    if (RELOADING.includes(event.type) || event.type === "events.dropped") load();
    draw();
  }

  const until = AbortSignal.any([signal, listening.signal]);
  followWhileVisible({ run_id: id, after: 0 }, { onEvent }, until);
  on("gap", load, signal);
  every(250, () => run?.outcome === "running" && draw(), signal);
  load();
}

function figures(run) {
  const estimated = (text) => (run.partial ? `≈ ${text}` : text);
  return h(
    "section.card.body.figures",
    facts(
      ["Duration", duration(elapsed(run))],
      ["First token", duration(run.first_token_ms)],
      ["Turns", count(run.iterations)],
      ["Input tokens", estimated(count(run.input_tokens))],
      ["Output tokens", estimated(count(run.output_tokens))],
      ["Cost", estimated(money(run.cost_usd))],
    ),
  );
}

function legend() {
  const kinds = { model: "Model", tool: "Tool", approval: "Waiting" };
  return Object.entries(kinds).map(([kind, label]) =>
    h("span.legend", { "data-kind": kind }, label),
  );
}

function routing(run, start) {
  const details = facts(
    [
      run.outcome === "error" ? "Last tried" : "Served by",
      target({ provider: run.provider, model: run.served_model }) || null,
    ],
    ["Source", joined(run.runner_source, run.route)],
    ["Because", start?.reason ? prose(start.reason) : null],
    ["Finish reason", run.finish_reason],
    ["Key", run.key],
    ["User", run.user],
    ["Conversation", run.conversation_id],
    ["Run", h("code", run.id)],
    ["Trace", h("code", run.trace_id)],
  );
  return card("Route", null, h("div.body", details));
}

function conversation(messages) {
  const textOf = (block) =>
    block.text ?? block.content?.map(textOf).join("\n") ?? block.arguments ?? `(${block.type})`;
  const blocks = messages.flatMap(({ role, content }) =>
    content.map((block) =>
      payload(joined(role, block.type !== "text" && block.type, block.name), textOf(block)),
    ),
  );
  return card("Conversation", null, h("div.body", blocks));
}
