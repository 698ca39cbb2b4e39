// Costs as text. One that is estimated, incomplete or unknown never passes for an exact one.

import { ABSENT, joined, money, plural } from "./format.js";

export const lacksPrice = ({ unpriced, cost_usd, input_tokens }) =>
  Boolean(unpriced) || (cost_usd == null && input_tokens != null);

/** Of a run, a call or a sum of them. */
export function costOf(spent) {
  const { cost_usd, partial, outcome } = spent;
  if (!cost_usd) return lacksPrice(spent) ? "No price" : cost_usd === 0 ? "Free" : ABSENT;
  // An interrupted run lacks the cost of the call that was under way.
  const isShort = lacksPrice(spent) || outcome === "interrupted";
  return `${partial ? "≈ " : ""}${money(cost_usd)}${isShort ? "+" : ""}`;
}

const MARKS = {
  "≈": "includes an estimate, as for a stream that was left.",
  "+": "leaves out calls whose cost is not known.",
};

/** What the marks in these costs mean. It is empty if they have none. */
export const marksIn = (costs) =>
  Object.entries(MARKS)
    .filter(([mark]) => costs.some((cost) => cost.includes(mark)))
    .map((entry) => entry.join(" "))
    .join(" ");

/** Why a sum over runs is not exact. */
export const doubtsOf = ({ estimated_runs, unpriced_runs }) =>
  joined(
    estimated_runs && `${plural(estimated_runs, "run")} estimated`,
    unpriced_runs && `${plural(unpriced_runs, "run")} with no price`,
  );

/** Of a row of `/usage`. Runs that used nothing, such as refused ones, were not free. */
export const totalCostOf = ({ cost_usd, input_tokens, estimated_runs, unpriced_runs }) =>
  costOf({
    cost_usd: cost_usd || (input_tokens ? 0 : null),
    partial: estimated_runs,
    unpriced: unpriced_runs,
  });
