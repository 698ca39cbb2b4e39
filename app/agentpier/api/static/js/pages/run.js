// One run. History has its outline; the event stream replays its content while it still holds it.

import { find, get, request } from "../api.js";
import { h, show } from "../dom.js";
import { followWhileVisible } from "../events.js";
import { count, moment } from "../format.js";
import { every, paced } from "../pace.js";
import { approvalList } from "../parts/approval.js";
import { button } from "../parts/controls.js";
import {
  answerCard,
  conversationCard,
  detailsCard,
  figures,
  notices,
  waitsOf,
} from "../parts/run-facts.js";
import { elapsed } from "../parts/run-table.js";
import { waterfall } from "../parts/waterfall.js";
import { badge, card, empty, heading, notice, tag } from "../parts/widgets.js";
import { on } from "../session.js";
import { Timeline } from "../timeline.js";
import { kindsOf, nameOf } from "../words.js";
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
  /** A detached run's, or null if it is not kept. */
  let answer;
  let problem;
  element.append(top, approvalList({ run_id: id }, { signal }), bottom);

  const load = paced(
    async () => {
      try {
        run = await get(`runs/${id}`, {}, signal);
        problem = null;
        for (const event of run.events) timeline.add(event, false);
        if (run.detached) answer = await find(`runs/${id}/answer`, signal);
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
      const isRunning = run.outcome === "running";
      const { events } = timeline;
      const steps = timeline.steps.map((step) => ({
        ...step,
        isCutOff: !isRunning && !step.end,
        isEstimated: run.partial && run.iterations === 1,
      }));
      const stop = isRunning && button("Cancel run", cancel, "danger");
      const end = Math.max(run.started + elapsed(run) / 1000, events.at(-1)?.time ?? 0);
      const state = waitsOf(run, steps).length ? "waiting" : run.outcome;
      const kinds = kindsOf(run).map((kind) => [tag(kind), " "]);
      show(
        top,
        back,
        heading(nameOf(run), [badge(state), " ", kinds, h("time", moment(run.started))], stop),
        problem && notice("warn", "That did not work", problem),
        notices(run, { events, steps }),
        figures(run, steps),
      );
      show(
        bottom,
        answer !== undefined && answerCard(answer, isRunning),
        steps.length > 0 &&
          card(
            "Timeline",
            legend(),
            waterfall(steps.slice(0, shownSteps), { start: run.started, end, opened, toggle }),
            steps.length > shownSteps &&
              h("div.body", button(`Show more of ${count(steps.length)} steps`, showMore)),
          ),
        detailsCard(run, events[0]),
        run.messages && conversationCard([...run.messages, ...run.transcript]),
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
  // No event tells of a replica's death.
  every(2000, () => (run ? run.outcome === "running" : run !== null) && load(), signal);
  load();
}

function legend() {
  const kinds = { model: "Model", tool: "Tool", approval: "Waiting" };
  return Object.entries(kinds).map(([kind, label]) =>
    h("span.legend", { "data-kind": kind }, label),
  );
}
