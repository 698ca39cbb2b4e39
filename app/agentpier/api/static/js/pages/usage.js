// What was used and spent. The figures are the server's daily sums, which outlast the runs.

import { now, request } from "../api.js";
import { marksIn, totalCostOf } from "../costs.js";
import { h, show } from "../dom.js";
import { compact, count } from "../format.js";
import { chart, COST_CHART } from "../parts/chart.js";
import { button, choice, field, filterForm, pager } from "../parts/controls.js";
import { listing } from "../parts/listing.js";
import { card, emptyCard, heading, notice, table } from "../parts/widgets.js";
import { on, session } from "../session.js";

const DAY = 86_400;
const MOST_DAILY_BARS = 93;
const PAGE = 50;
const POLL_MS = 30_000;
const EARLIEST = "2020-01-01";
const FIGURES = ["runs", "errors", "input_tokens", "cost_usd", "unpriced_runs", "estimated_runs"];

const GROUPS = { key: "Key", user: "User", model: "Model", served_model: "Served model" };
const SPLITS = { "": "Nothing", month: "Month", day: "Day", ...GROUPS };
/** Each has its first and last month, counted back from this one. */
const PERIODS = {
  month: ["This month", 0, 0],
  last: ["Last month", 1, 1],
  quarter: ["Last 3 months", 2, 0],
  year: ["Last 12 months", 11, 0],
  custom: ["Other dates"],
};

const isoDay = (seconds) => new Date(seconds * 1000).toISOString().slice(0, 10);
const secondsOf = (day) => Date.parse(day) / 1000;
const inUtc = (options) => {
  const { format } = new Intl.DateTimeFormat(undefined, { timeZone: "UTC", ...options });
  return (seconds) => format(seconds * 1000);
};
const STEP_NAMES = {
  day: inUtc({ dateStyle: "medium" }),
  month: inUtc({ month: "short", year: "numeric" }),
};

export function usagePage(element, { query, signal }) {
  const form = usageForm(query, filter);
  const { period, since, until, by, split, key } = form.elements;
  const starts = [];
  let exportProblem = null;

  const groups = () => [...new Set([by.value, split.value].filter(Boolean))];
  const step = () =>
    secondsOf(until.value) - secondsOf(since.value) < MOST_DAILY_BARS * DAY ? "day" : "month";
  const sums = (grouping) => ({
    group_by: grouping,
    since: since.value,
    until: `${until.value}T23:59:59`,
    key: key.value.trim() || null,
  });
  settleDates(form.elements);
  const rows = listing("usage", () => sums(groups().join()), draw, signal, POLL_MS);
  const series = listing("usage", () => sums(step()), draw, signal, POLL_MS);

  const charts = usageCharts((time) => STEP_NAMES[step()](time));
  const plots = h("div.charts", ...charts.map(({ element }) => element));
  const [top, problems, list] = [h("div"), h("div.stack"), h("div.stack")];
  element.classList.add("usage");
  element.append(top, form, problems, plots, list);

  function filter({ target }) {
    if (signal.aborted) return; // A field reports its change as the page goes.
    if (target === since || target === until) period.value = "custom";
    if (!hasDates(form.elements) && period.value === "custom") return draw();
    settleDates(form.elements);
    const isKept = ([name, value]) =>
      value && (period.value === "custom" || !["since", "until"].includes(name));
    const search = new URLSearchParams([...new FormData(form)].filter(isKept));
    history.replaceState(null, "", `#/usage?${search}`);
    starts.length = 0;
    for (const each of [rows, series]) Object.assign(each, { answer: null, error: null }).load();
    draw();
  }

  async function exportCsv() {
    const name = `usage-${since.value}-to-${until.value}.csv`;
    exportProblem = await download(sums(groups().join()), name).catch(({ message }) => message);
    draw();
  }

  function draw() {
    const whose = session.rights?.is_admin === false ? "What this key has" : "What has been";
    const csv = button("Download CSV", exportCsv);
    show(top, heading("Usage", `${whose} used and spent, in whole UTC days.`, csv));
    key.parentElement.hidden = !session.rights?.is_admin;
    plots.hidden = list.hidden = !hasDates(form.elements);
    if (list.hidden) {
      const text = "Give both in full, from 2020 on, the earlier one first.";
      return show(problems, notice("warn", "These dates make no period", text));
    }
    const error = rows.error ?? series.error;
    show(
      problems,
      error && notice("bad", "Usage cannot be read", error.message),
      exportProblem && notice("bad", "The download failed", exportProblem),
    );
    plots.hidden = !series.answer?.data.length;
    if (!plots.hidden) {
      const steps = stepsOf(series.answer, since.value, until.value);
      for (const { update } of charts) update(steps, total(series.answer.data));
    }
    show(
      list,
      rows.answer ? breakdown(rows.answer, starts, draw) : !error && h("p.muted", "Adding up…"),
    );
  }

  on("change", draw, signal);
  draw();
}

function usageForm(query, onchange) {
  const select = (name, labels, first) =>
    choice({ name }, labels, Object.hasOwn(labels, query.get(name)) ? query.get(name) : first);
  const date = (name) =>
    h("input", {
      name,
      type: "date",
      required: true,
      min: EARLIEST,
      max: isoDay(now() + 366 * DAY),
      value: query.get(name),
    });
  const periods = Object.entries(PERIODS).map(([name, [label]]) => [name, label]);
  const key = { name: "key", value: query.get("key"), placeholder: "All", maxlength: 256 };
  return filterForm(
    { onchange },
    field("Only the key", h("input", key)),
    field("Period", select("period", Object.fromEntries(periods), "quarter")),
    field("From", date("since")),
    field("To", date("until")),
    field("Group by", select("by", GROUPS, session.balance ? "model" : "key")),
    field("Then by", select("split", SPLITS, "")),
  );
}

const hasDates = ({ since, until }) =>
  since.validity.valid && until.validity.valid && since.value <= until.value;

/** Gives the date fields the dates of the chosen period. */
function settleDates({ period, since, until }) {
  if (period.value === "custom" && hasDates({ since, until })) return;
  const [, first = 0, last = 0] = PERIODS[period.value];
  const today = new Date(now() * 1000);
  const startOf = (back) => Date.UTC(today.getUTCFullYear(), today.getUTCMonth() - back) / 1000;
  since.value = isoDay(startOf(first));
  until.value = isoDay(Math.min(now(), startOf(last - 1) - DAY));
}

function usageCharts(stepName) {
  const ends = (steps) => [steps[0], steps.at(-1)].map(({ time }) => stepName(time));
  return [
    COST_CHART,
    {
      title: "Runs",
      series: { success: "Did not fail", error: "Failed" },
      format: count,
      figure: ({ runs }) => count(runs),
      note: ({ errors }) => errors > 0 && `${count(errors)} failed`,
    },
  ].map((options) => chart({ ...options, stepName, ends }));
}

const total = (rows) =>
  Object.fromEntries(FIGURES.map((name) => [name, rows.reduce((sum, row) => sum + row[name], 0)]));

/** One for each day or month of the range, with or without runs. */
function stepsOf({ group_by: step, data }, since, until) {
  const rows = new Map(data.map((row) => [row.group, row]));
  const names = new Set();
  for (let time = secondsOf(since); time <= secondsOf(until); time += DAY)
    names.add(isoDay(time).slice(0, step === "day" ? 10 : 7));
  return [...names].map((name) => {
    const { runs = 0, errors = 0, cost_usd } = rows.get(name) ?? {};
    return {
      time: secondsOf(name),
      cost_usd: cost_usd || null,
      success: runs - errors,
      error: errors,
    };
  });
}

function breakdown({ group_by, data }, starts, draw) {
  if (!data.length) return emptyCard("usage", "Nothing was used", "No run falls in these dates.");
  const groups = group_by.split(",");
  const figure = (title, style, cell) => ({ title, style: `number ${style}`, cell });
  const columns = [
    ...groups.map((group, i) => ({
      title: SPLITS[group],
      style: "wide",
      cell: (row) =>
        row[group] == null ? h("span.muted", "None") : h(i ? "span" : "b", row[group]),
    })),
    figure("Runs", "", (row) => count(row.runs)),
    figure("Failed", "roomy", (row) => count(row.errors)),
    figure("Tokens in", "roomy", (row) => compact(row.input_tokens)),
    figure("Tokens out", "roomy", (row) => compact(row.output_tokens)),
    figure("Cost", "", totalCostOf),
  ];
  const start = starts.at(-1) ?? 0;
  const shown = data.slice(start, start + PAGE);
  const end = start + shown.length;
  const marks = marksIn(data.map(totalCostOf));
  return [
    card(
      `By ${groups.map((group) => SPLITS[group].toLowerCase()).join(" and ")}`,
      data.length > PAGE && `${count(start + 1)} to ${count(end)} of ${count(data.length)}`,
      table(columns, shown, (row) => JSON.stringify(groups.map((group) => row[group]))),
    ),
    marks && h("p.note", marks),
    pager(starts, end < data.length && end, draw),
  ];
}

/** A plain link could not send the key. */
async function download(query, name) {
  const response = await request("usage", { query: { ...query, format: "csv" } });
  const href = URL.createObjectURL(await response.blob());
  h("a", { href, download: name }).click();
  URL.revokeObjectURL(href);
}
