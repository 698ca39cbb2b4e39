// The keys, and one key. The server searches and pages them, since there may be 100,000.

import { now } from "../api.js";
import { h, show } from "../dom.js";
import { ABSENT, count, day, joined, moment, money, plural } from "../format.js";
import { editKey, makeKey, pathOf, revokeKey, rotateKey } from "../parts/key-actions.js";
import { keyChanges } from "../parts/key-changes.js";
import { inWords, PERIODS, settingsOf } from "../parts/key-form.js";
import { listing } from "../parts/listing.js";
import {
  badge,
  card,
  empty,
  facts,
  heading,
  notice,
  pager,
  prose,
  table,
  tag,
} from "../parts/widgets.js";
import { on, session } from "../session.js";

const PAGE = 25;
const NEARLY_SPENT = 0.8;

/** The list as it was left, for the way back from a key. */
const place = { search: "", cursors: [] };

export function keysPage(element, { query, signal }) {
  if (query.has("name")) showKey(element, query.get("name"), signal);
  else showList(element, signal);
}

const button = (style, label, onclick) => h(`button.button${style}`, { onclick }, label);

const notAdmin = () =>
  h("section.card", empty("key", "This needs the admin key", "Only it may see and change keys."));

function showList(element, signal) {
  const { cursors } = place;
  const query = () => ({ search: place.search, cursor: cursors.at(-1), limit: PAGE, spend: true });
  const keys = listing("keys", query, draw, signal);
  const search = h("input", {
    type: "search",
    "aria-label": "Find a key",
    placeholder: "Find a key",
    value: place.search,
    maxlength: 256,
    oninput() {
      place.search = search.value.trim();
      cursors.length = 0;
      keys.load();
    },
  });
  const [top, list] = [h("div"), h("div.stack")];
  const filters = h("div.filters", { role: "search" }, search);
  element.append(top, filters, list, keyChanges(null, signal));

  function draw() {
    const { answer, error, load } = keys;
    const isRefused = error?.status === 403;
    const make = !isRefused && button(".primary", "New key", () => makeKey().then(load));
    show(top, heading("Keys", "Who may use this server, and how much.", make));
    filters.hidden = !(answer?.total || place.search);
    if (isRefused) return show(list, notAdmin());
    show(
      list,
      error && notice("bad", "The keys cannot be read", error.message),
      answer && (answer.data.length ? keyTable(answer, load) : h("section.card", nothing())),
      pager(cursors, answer?.next_cursor, load),
    );
  }

  on("keys", keys.load, signal);
  on("change", draw, signal);
  draw();
}

function nothing() {
  if (place.search || place.cursors.length) return empty("key", "No key matches");
  return session.rights?.is_open
    ? empty("key", "This server is open", "It takes any request. The first key closes it.")
    : empty("key", "No client keys yet", "Give each person or program a key of its own.");
}

function keyTable({ data, total }, load) {
  const name = (key) =>
    key.status === "displaced"
      ? [h("b", key.name), button(".danger", "Revoke", () => revokeKey(key).then(load))]
      : [
          h("a.row-link", { href: `#/keys?${new URLSearchParams({ name: key.name })}` }, key.name),
          key.source === "config" && tag("config", "It can only be changed in the config"),
        ];
  const limits = ({ rpm, tpm, max_concurrent: runs }) =>
    joined(rpm && `${count(rpm)} rpm`, tpm && `${count(tpm)} tpm`, runs && `${runs} at once`);
  const columns = [
    { title: "Name", style: "wide", cell: (key) => h("div.named", name(key)) },
    { title: "Status", cell: (key) => badge(key.status) },
    { title: "Models", style: "roomy muted", cell: (key) => inWords("models", key.models) },
    { title: "Limits", style: "roomy muted", cell: (key) => limits(key) || "None" },
    {
      title: "Expires",
      style: "roomy muted",
      cell: ({ expires_at }) => (expires_at ? day(expires_at) : "Never"),
    },
    { title: "Spent", style: "spent", cell: spend },
  ];
  const rowId = (key) => `${key.source}:${key.name}`;
  return card(
    plural(total, "key"),
    "Spend counts the calls that have a price",
    table(columns, data, rowId),
  );
}

function spend(key) {
  const { spent_usd, budget_usd, budget_period } = key;
  if (spent_usd == null) return ABSENT;
  const period = budget_period === "total" ? "in total" : `this ${budget_period}`;
  const rest = budget_usd == null ? period : `of ${money(budget_usd)} ${PERIODS[budget_period]}`;
  return h("div.spend", h("span", money(spent_usd), h("span.muted", ` ${rest}`)), meter(key));
}

function meter({ name, spent_usd, budget_usd }) {
  if (budget_usd == null) return null;
  const share = budget_usd ? spent_usd / budget_usd : 1;
  const tone = share >= 1 ? "bad" : share >= NEARLY_SPENT && "warn";
  return h("progress", {
    value: share,
    "data-tone": tone,
    "aria-label": `Budget spent by ${name}`,
  });
}

function showKey(element, name, signal) {
  const found = listing(pathOf(name), () => ({}), draw, signal);
  const view = h("div.stack");
  element.append(view, keyChanges(name, signal));

  function draw() {
    const { answer: key, error, load } = found;
    const back = h("a.back", { href: "#/keys" }, "Keys");
    if (error?.status === 403) return show(view, notAdmin());
    if (error?.status === 404) {
      const gone = empty("key", "There is no such key", "It may have been revoked.");
      return show(view, back, heading(name), h("section.card", gone));
    }
    const actions = key?.source === "api" && [
      button("", "Edit", () => editKey(key).then(load)),
      button("", "Rotate", () => rotateKey(key).then(load)),
      button(".danger", "Revoke", () => revokeKey(key).then(load)),
    ];
    show(
      view,
      back,
      heading(name, key && badge(key.status), actions),
      error && notice("bad", "The key cannot be read", error.message),
      key && [spendCard(key), settingsCard(key)],
    );
  }

  on("keys", found.load, signal);
  draw();
}

function spendCard(key) {
  const { id, spent_usd, budget_usd, budget_period, remaining_usd, reserved_usd, resets_at } = key;
  const own = new URLSearchParams({ key: id });
  const hasBudget = budget_usd != null;
  return card(
    "Spend",
    [
      h("a", { href: `#/usage?by=model&${own}` }, "Its usage"),
      h("a", { href: `#/runs?${own}` }, "Its runs"),
    ],
    h(
      "div.body",
      meter(key),
      facts(
        [budget_period === "total" ? "In total" : `This ${budget_period}`, money(spent_usd)],
        ["Budget", hasBudget ? `${money(budget_usd)} ${PERIODS[budget_period]}` : "No limit"],
        ["Left", hasBudget ? money(remaining_usd) : null],
        ["Set aside for running calls", reserved_usd ? money(reserved_usd) : null],
        ["Resets", resets_at && moment(resets_at)],
      ),
    ),
  );
}

function settingsCard(key) {
  const { id, name, source, created_at, old_key_expires_at: oldEnd } = key;
  return card(
    "Limits and rights",
    source === "config" && h("span", prose("It can only be changed under `keys:` in the config")),
    h(
      "div.body",
      facts(
        ...settingsOf(key),
        ["Made", created_at && moment(created_at)],
        ["Its old secret works until", oldEnd > now() ? moment(oldEnd) : null],
        ["Its runs are listed as", id === name ? null : id],
      ),
    ),
  );
}
