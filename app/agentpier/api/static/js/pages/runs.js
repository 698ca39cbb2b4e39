// The list of runs. Events say when to read it again, so the server's filters always apply.

import { get } from "../api.js";
import { h, show } from "../dom.js";
import { every, paced } from "../pace.js";
import { runTable } from "../parts/run-table.js";
import { empty, heading, notice } from "../parts/widgets.js";
import { on } from "../session.js";

const OUTCOMES = ["running", "success", "error", "cancelled", "interrupted"];

/** The list as it was last filtered, for the way back from a run. */
export let listAddress = "#/runs";

export function runsPage(element, { query, signal }) {
  listAddress = location.hash;
  const cursors = [];
  let page;
  let problem;
  let isPaused = false;
  const [top, list] = [h("div"), h("div.stack")];
  const form = h(
    "form.filters",
    { role: "search", onchange: filter, onsubmit: (event) => event.preventDefault() },
    h(
      "select",
      { name: "outcome", "aria-label": "Outcome" },
      h("option", { value: "" }, "Any outcome"),
      OUTCOMES.map((name) => h("option", { selected: name === query.get("outcome") }, name)),
    ),
    ["Model", "Source", "Key"].map((label) => {
      const name = label.toLowerCase();
      return h("input", {
        name,
        value: query.get(name),
        placeholder: label,
        "aria-label": label,
        maxlength: 256,
      });
    }),
  );
  const filters = () =>
    Object.fromEntries(
      [...new FormData(form)].map(([name, text]) => [name, text.trim()]).filter(([, text]) => text),
    );
  element.append(top, form, list);

  const load = paced(
    async () => {
      try {
        page = await get("runs", { ...filters(), cursor: cursors.at(-1) }, signal);
        problem = null;
      } catch (error) {
        problem = error.status && error.message;
      }
      draw();
    },
    500,
    signal,
  );

  function filter() {
    cursors.length = 0;
    listAddress = `#/runs?${new URLSearchParams(filters())}`;
    history.replaceState(null, "", listAddress);
    load();
  }

  function togglePause() {
    isPaused = !isPaused;
    (isPaused ? draw : load)();
  }

  /** Not `disabled`, which would drop the focus on the last page. */
  function pager(label, isPossible, move) {
    const onclick = () => isPossible && (move(), load());
    return h("button.button", { "aria-disabled": String(!isPossible), onclick }, label);
  }

  function nothing() {
    return Object.keys(filters()).length
      ? empty(
          "runs",
          "No run matches",
          "The filters take whole names, such as a model as its caller wrote it.",
        )
      : empty(
          "runs",
          "No runs yet",
          "They appear as they start. ",
          h("a", { href: "#/playground" }, "Make the first one"),
          ".",
        );
  }

  function draw() {
    const pause = h("button.button", { onclick: togglePause }, isPaused ? "Resume" : "Pause");
    show(top, heading("Runs", "Every request, the latest first.", pause));
    const next = page?.next_cursor;
    show(
      list,
      problem && notice("bad", "History cannot be read", problem),
      page && h("section.card", page.data.length ? runTable(page.data) : nothing()),
      Boolean(next || cursors.length) &&
        h(
          "div.actions",
          pager("Newer", cursors.length > 0, () => cursors.pop()),
          pager("Older", Boolean(next), () => cursors.at(-1) === next || cursors.push(next)),
        ),
    );
  }

  const follow = () => isPaused || load();
  on("event", follow, signal);
  on("gap", follow, signal);
  every(1000, () => isPaused || draw(), signal);
  draw();
  load();
}
