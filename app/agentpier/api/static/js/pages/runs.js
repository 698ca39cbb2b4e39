// The list of runs. Events say when to read it again, so the server's filters always apply.

import { get } from "../api.js";
import { costOf, marksIn } from "../costs.js";
import { h, show } from "../dom.js";
import { every, paced } from "../pace.js";
import { button, pager } from "../parts/controls.js";
import { runFilters } from "../parts/run-filters.js";
import { runTable, watchWaits } from "../parts/run-table.js";
import { empty, heading, notice } from "../parts/widgets.js";
import { on } from "../session.js";

/** The list as it was last filtered and paged, for the way back from a run. */
export let listAddress = "#/runs";

export function runsPage(element, { query, signal }) {
  listAddress = location.hash;
  const cursors = query.getAll("cursor");
  /** The `page` or the `problem` that the list at `address` got. */
  let answer = {};
  let isPaused = false;
  const [top, list] = [h("div"), h("div.stack")];
  const withWaits = watchWaits(draw, signal);
  const form = runFilters(query, () => {
    cursors.length = 0;
    move();
  });
  element.append(top, form.element, list);

  const load = paced(
    async () => {
      const [address, terms] = [listAddress, { ...form.filters(), cursor: cursors.at(-1) }];
      answer = await get("runs", terms, signal).then(
        (page) => ({ address, page }),
        (error) => ({ address, problem: error.message }),
      );
      draw();
    },
    500,
    signal,
  );

  function move() {
    if (signal.aborted) return; // A field reports its change as the page goes.
    const terms = [...Object.entries(form.filters()), ...cursors.map((each) => ["cursor", each])];
    listAddress = `#/runs?${new URLSearchParams(terms)}`;
    history.replaceState(null, "", listAddress);
    draw();
    load();
  }

  function togglePause() {
    isPaused = !isPaused;
    (isPaused ? draw : load)();
  }

  function nothing() {
    return Object.keys(form.filters()).length
      ? empty("runs", "No run matches", "The filters take whole names and ids.")
      : empty(
          "runs",
          "No runs yet",
          "They appear as they start. ",
          h("a", { href: "#/playground" }, "Make the first one"),
          ".",
        );
  }

  function draw() {
    const pause = button(isPaused ? "Resume" : "Pause", togglePause);
    show(top, heading("Runs", "Every request, the latest first.", pause));
    const { page, problem } = answer.address === listAddress ? answer : {};
    const marks = page && marksIn(page.data.map(costOf));
    show(
      list,
      problem && notice("bad", "The runs cannot be shown", problem),
      !page && !problem && h("p.muted", "Reading history…"),
      page && h("section.card", page.data.length ? runTable(withWaits(page.data)) : nothing()),
      marks && h("p.note.roomy", marks),
      pager(cursors, answer.page?.next_cursor, move, ["Newer", "Older"]),
    );
  }

  const follow = () => isPaused || load();
  // No event tells of a replica's death, nor that a failed read would now work.
  const mayBeStale = () => answer.problem || answer.page?.data.some((r) => r.outcome === "running");
  on("event", follow, signal);
  on("gap", follow, signal);
  every(1000, () => isPaused || draw(), signal);
  every(3000, () => mayBeStale() && follow(), signal);
  draw();
  load();
}
