// The overview: how the runtime stands, and what it has been doing.

import { Activity, buckets, totals } from "../activity.js";
import { get, now } from "../api.js";
import { h, show } from "../dom.js";
import { compact, count, duration, percent, second } from "../format.js";
import { every, paced } from "../pace.js";
import { chart, COST_CHART } from "../parts/chart.js";
import { healthCards, standing, warnings, watchHealth } from "../parts/health.js";
import { runTable, watchWaits } from "../parts/run-table.js";
import { card, empty, heading, notice } from "../parts/widgets.js";
import { on, session } from "../session.js";

const LISTED_RUNS = 7;
const MOST_RUNNING = 1000;
const LEFT_OUT = ["key", "user", "started"];
const WINDOWS = [
  { label: "15 min", name: "15 minutes", seconds: 900, step: 30 },
  { label: "1 h", name: "hour", seconds: 3600, step: 120 },
  { label: "24 h", name: "24 hours", seconds: 86_400, step: 3600 },
];
const CHARTS = [
  {
    title: "Runs",
    series: { success: "Succeeded", error: "Failed", cancelled: "Cancelled", running: "Running" },
    format: count,
    figure: (sums) => count(sums.runs),
    note: ({ underWay: page }) =>
      page && `${count(page.data.length)}${page.next_cursor ? "+" : ""} running now`,
  },
  {
    title: "Latency",
    series: { median: "Median", p95: "95th percentile" },
    isLine: true,
    format: duration,
    figure: (sums) => duration(sums.median),
    note: (sums) => sums.success > 0 && `median; 95% within ${duration(sums.p95)}`,
  },
  {
    title: "Errors",
    series: { error: "Failed" },
    format: count,
    figure: (sums) => count(sums.error),
    note: (sums) => sums.runs > 0 && `${percent(sums.error / sums.runs)} of runs`,
  },
  {
    title: "Tokens",
    series: { input_tokens: "Input", output_tokens: "Output" },
    format: compact,
    figure: (sums) => compact(sums.input_tokens + sums.output_tokens),
    note: (sums) => `${compact(sums.input_tokens)} in, ${compact(sums.output_tokens)} out`,
  },
  COST_CHART,
];

export function overviewPage(element, { query, signal }) {
  let period = WINDOWS.find(({ seconds }) => seconds === +query.get("seconds")) ?? WINDOWS[0];
  let activity = new Activity(period.seconds);
  let problem;
  /** Pages of `/runs`, or their `error`. A run that is under way may be far older than the charts. */
  let listed = {};
  const health = watchHealth(() => draw(), signal);
  const withWaits = watchWaits(() => draw(), signal);
  const charts = CHARTS.map(chart);
  const [top, lists, side] = [h("div.stack"), h("div.stack"), h("div.stack")];
  const grid = h(
    "div.charts.five",
    { hidden: true },
    charts.map((each) => each.element),
  );
  element.append(top, grid, h("div.columns", lists, side));

  const draw = paced(
    () => {
      const runs = activity.latest();
      const { running, newest, error } = listed;
      const isKnown = activity.completeSince !== undefined;
      const isBare = session.runtime?.status === "no-providers" && !runs.length;
      show(
        top,
        heading("Overview", standing(session, health())),
        warnings(session.runtime, health()),
        problem &&
          session.connection === "live" &&
          notice("bad", "History cannot be read", problem),
        !isBare &&
          h(
            "div.spread.coverage",
            h("p.muted", coverage()),
            h("div.segments", WINDOWS.map(segment)),
          ),
      );
      // While history is read again, the last figures stay.
      if (isKnown) {
        const [steps, sums] = [buckets(runs, period.seconds, period.step), totals(runs)];
        for (const each of charts) each.update(steps, { ...sums, underWay: running });
        grid.hidden = isBare;
      }
      show(
        lists,
        error && notice("bad", "The runs cannot be shown", error.message),
        !isBare &&
          newest && [runningCard(withWaits(running.data)), latestCard(withWaits(newest.data))],
      );
      show(side, !isBare && healthCards(session, health()));
    },
    400,
    signal,
  );

  const seed = paced(
    async () => {
      problem = await activity.seed(signal).catch((error) => error.message);
      draw();
    },
    500,
    signal,
  );

  const list = paced(
    async () => {
      const queries = [{ outcome: "running", limit: MOST_RUNNING }, { limit: LISTED_RUNS }];
      const pages = queries.map((terms) => get("runs", terms, signal));
      listed = await Promise.all(pages).then(
        ([running, newest]) => ({ running, newest }),
        (error) => ({ error }),
      );
      draw();
    },
    1000,
    signal,
  );

  function reload() {
    list();
    activity = new Activity(period.seconds);
    seed();
  }

  function coverage() {
    if (activity.completeSince === undefined) return problem ? "" : "Reading history…";
    const isWhole = activity.completeSince <= now() - period.seconds;
    return isWhole
      ? `Runs that started in the last ${period.name}`
      : `Runs that started since ${second(activity.completeSince)}; the last ${period.name} had too many to load`;
  }

  function segment(option) {
    const onclick = () => {
      period = option;
      history.replaceState(null, "", `#/?seconds=${option.seconds}`);
      reload();
      draw();
    };
    return h("button", { "aria-pressed": String(option === period), onclick }, option.label);
  }

  on("event", (event) => activity.add(event).then(draw, reload), signal);
  on("event", list, signal);
  on("gap", reload, signal);
  on("change", draw, signal);
  every(1000, draw, signal);
  every(5000, () => (problem ? reload() : document.hidden || list()), signal);
  if (session.connection === "live") reload();
  draw();
}

/** Those that have run longest come first, since the newest are in the other list. */
const runningCard = (runs) =>
  runs.length > 0 &&
  card(
    "Running now",
    h("a", { href: "#/runs?outcome=running" }, "All running"),
    runTable(runs.slice(-LISTED_RUNS).reverse(), LEFT_OUT),
  );

function latestCard(runs) {
  const start = ["Point an OpenAI client at ", h("code", new URL("v1", location).href), ", or "];
  return card(
    "Latest runs",
    h("a", { href: "#/runs" }, "All runs"),
    runs.length
      ? runTable(runs, LEFT_OUT)
      : empty(
          "runs",
          "Nothing has run lately",
          start,
          h("a", { href: "#/playground" }, "try the playground"),
          ".",
        ),
  );
}
