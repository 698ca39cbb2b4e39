// What a key has spent of its budget, for the admin and for its holder alike.

import { h } from "../dom.js";
import { ABSENT, moment, money } from "../format.js";
import { facts } from "./widgets.js";

const NEARLY_SPENT = 0.8;

export const BUDGET_PERIODS = { day: "a day", week: "a week", month: "a month", total: "in total" };
export const ONLY_PRICED = "Spend counts the calls that have a price";

const soFar = ({ budget_period: period }) => (period === "total" ? "in total" : `this ${period}`);

const budgetOf = ({ budget_usd, budget_period }) =>
  budget_usd != null && `${money(budget_usd)} ${BUDGET_PERIODS[budget_period]}`;

/** Null for a key with no budget. */
export function shareSpent({ spent_usd, budget_usd }) {
  if (budget_usd == null) return null;
  return budget_usd ? spent_usd / budget_usd : 1;
}

/** For a row of a table. */
export function spendLine(key) {
  if (key.spent_usd == null) return ABSENT;
  const rest = budgetOf(key) ? `of ${budgetOf(key)}` : soFar(key);
  return h("div.spend", h("span", money(key.spent_usd), h("span.muted", ` ${rest}`)), meter(key));
}

/** For a card. `more` are further rows of facts. */
export function spendFacts(key, ...more) {
  const { spent_usd, remaining_usd, reserved_usd, resets_at } = key;
  return h(
    "div.body",
    meter(key),
    facts(
      [`Spent ${soFar(key)}`, money(spent_usd)],
      ["Budget", budgetOf(key) || "No limit"],
      ["Left", budgetOf(key) ? money(remaining_usd) : null],
      ["Set aside for running calls", reserved_usd ? money(reserved_usd) : null],
      ["Resets", resets_at && moment(resets_at)],
      ...more,
    ),
    h("p.note", `${ONLY_PRICED}.`),
  );
}

function meter(key) {
  const share = shareSpent(key);
  if (share == null) return null;
  const tone = share >= 1 ? "bad" : share >= NEARLY_SPENT && "warn";
  return h("progress", { value: share, "data-tone": tone, "aria-label": "Budget spent" });
}
