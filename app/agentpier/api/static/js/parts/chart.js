// A headline figure over a small chart. The pointer and the arrow keys read out single steps.

import { doubtsOf, totalCostOf } from "../costs.js";
import { h, show } from "../dom.js";
import { minute, money, second } from "../format.js";

const HEIGHT = 100;
const MOVES = { ArrowLeft: -1, ArrowRight: 1, Home: -Infinity, End: Infinity };

const untilNow = (steps) => [minute(steps[0].time), "now"];

export const COST_CHART = {
  title: "Cost",
  series: { cost_usd: "USD" },
  format: money,
  figure: totalCostOf,
  note: doubtsOf,
};

/** `series` maps a bucket's field to its label. Returns the element, and how to update it. */
export function chart(options) {
  const { title, series, format, figure, note, isLine } = options;
  const { stepName = second, ends = untilNow } = options;
  const fields = Object.keys(series);
  const head = h("header");
  const readout = h("div.readout", { "aria-live": "polite" });
  const axis = h("div.axis", { "aria-hidden": "true" });
  const plot = h("div.plot", {
    tabindex: 0,
    role: "img",
    "aria-label": `${title} over time. The arrow keys read out each step.`,
    onpointermove: ({ clientX }) => {
      const { left, width } = plot.getBoundingClientRect();
      select(Math.floor(((clientX - left) / width) * steps.length));
    },
    onkeydown: (event) => {
      if (!(event.key in MOVES)) return;
      event.preventDefault();
      select((selected ?? steps.length) + MOVES[event.key]);
    },
    onpointerleave: () => select(null),
    onblur: () => select(null),
  });
  let steps = [];
  let selected = null;

  function select(index) {
    selected = index === null ? null : Math.max(0, Math.min(index, steps.length - 1));
    if (steps.length) draw();
  }

  function draw() {
    const heights = steps.map((step) => {
      const values = fields.map((field) => step[field] ?? 0);
      return isLine ? Math.max(...values) : values.reduce((a, b) => a + b);
    });
    const top = roundUp(Math.max(...heights));
    const y = (value) => (value / top) * HEIGHT;
    const paths = (isLine ? lines : bars)(steps, fields, y);
    show(
      plot,
      h("span.top", top > 0 && format(top)),
      h(
        "svg",
        { viewBox: `0 0 ${steps.length} ${HEIGHT}`, preserveAspectRatio: "none" },
        h("path.cursor", { d: selected !== null && `M${selected} 0h1v${HEIGHT}h-1z` }),
        fields.map((field, i) =>
          h(isLine ? "path.line" : "path", { "data-series": field, d: paths[i] }),
        ),
      ),
    );
    const step = steps[selected];
    show(
      axis,
      ends(steps).map((text) => h("span", text)),
    );
    show(
      readout,
      fields.map((field) =>
        h(
          "span.legend",
          { "data-series": field },
          series[field],
          step && h("b", format(step[field])),
        ),
      ),
      step && h("time", stepName(step.time)),
    );
  }

  function update(buckets, sums) {
    steps = buckets;
    show(head, h("h2", title), h("strong.figure", figure(sums)), h("span.note", note(sums)));
    draw();
  }

  return {
    element: h("section.card.chart", { "aria-label": title }, head, plot, axis, readout),
    update,
  };
}

function bars(steps, fields, y) {
  const floors = steps.map(() => HEIGHT);
  return fields.map((field) =>
    steps
      .map((step, x) => {
        if (!step[field]) return "";
        floors[x] -= y(step[field]);
        return `M${x + 0.14} ${floors[x]}h.72v${y(step[field])}h-.72z`;
      })
      .join(""),
  );
}

/** A line breaks where nothing was measured, and a lone value is a dash. */
function lines(steps, fields, y) {
  return fields.map((field) =>
    steps
      .map((step, x) => {
        if (!step[field]) return "";
        const height = HEIGHT - y(step[field]);
        if (steps[x - 1]?.[field]) return `L${x + 0.5} ${height}`;
        return steps[x + 1]?.[field] ? `M${x + 0.5} ${height}` : `M${x + 0.2} ${height}h.6`;
      })
      .join(""),
  );
}

function roundUp(value) {
  const unit = 10 ** Math.floor(Math.log10(value));
  return value && Math.ceil(value / unit) * unit;
}
