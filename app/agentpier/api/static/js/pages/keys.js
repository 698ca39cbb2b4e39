// The keys, and one key. The server searches and pages them, since there may be 100,000.

import { now } from "../api.js";
import { h, show } from "../dom.js";
import { count, day, joined, moment, plural } from "../format.js";
import { button, filterForm, pager, searchBox } from "../parts/controls.js";
import { editKey, makeKey, pathOf, revokeKey, rotateKey } from "../parts/key-actions.js";
import { keyChanges } from "../parts/key-changes.js";
import { inWords, settingsOf } from "../parts/key-form.js";
import { listing } from "../parts/listing.js";
import { ONLY_PRICED, shareSpent, spendFacts, spendLine } from "../parts/spend.js";
import {
  badge,
  card,
  emptyCard,
  facts,
  heading,
  notice,
  prose,
  table,
  tag,
} from "../parts/widgets.js";
import { on, session } from "../session.js";

const PAGE = 25;

/** The list as it was left, for the way back from a key. */
const place = { search: "", cursors: [] };

export function keysPage(element, { query, signal }) {
  if (query.has("name")) showKey(element, query.get("name"), signal);
  else showList(element, signal);
}

const notAdmin = () =>
  emptyCard("key", "This needs the admin key", "Only it may see and change keys.");

function showList(element, signal) {
  const { cursors } = place;
  const query = () => ({ search: place.search, cursor: cursors.at(-1), limit: PAGE, spend: true });
  const keys = listing("keys", query, draw, signal);
  const search = searchBox("Find a key", {
    value: place.search,
    oninput() {
      place.search = search.value.trim();
      cursors.length = 0;
      keys.load();
    },
  });
  const [top, list] = [h("div"), h("div.stack")];
  const filters = filterForm({}, search);
  element.append(top, filters, list, keyChanges(null, signal));

  function draw() {
    const { answer, error, load } = keys;
    const isRefused = error?.status === 403;
    const make = !isRefused && button("New key", () => makeKey().then(load), "primary");
    show(top, heading("Keys", "Who may use this server, and how much.", make));
    filters.hidden = !(answer?.total || place.search);
    if (isRefused) return show(list, notAdmin());
    show(
      list,
      error && notice("bad", "The keys cannot be read", error.message),
      answer && (answer.data.length ? keyTable(answer, load) : emptyCard("key", ...whyNone())),
      pager(cursors, answer?.next_cursor, load),
    );
  }

  on("keys", keys.load, signal);
  on("change", draw, signal);
  draw();
}

function whyNone() {
  if (place.search || place.cursors.length) return ["No key matches"];
  return session.rights?.is_open
    ? ["This server is open", "It takes any request. The first key closes it."]
    : ["No client keys yet", "Give each person or program a key of its own."];
}

/** The server calls a key active even while it refuses its calls for want of money. */
function statusOf(key) {
  const isSpent = key.status === "active" && shareSpent(key) >= 1;
  return isSpent ? badge("spent", "bad") : badge(key.status);
}

function keyTable({ data, total }, load) {
  const name = (key) =>
    key.status === "displaced"
      ? [h("b", key.name), button("Revoke", () => revokeKey(key).then(load), "danger")]
      : [
          h("a.row-link", { href: `#/keys?${new URLSearchParams({ name: key.name })}` }, key.name),
          key.source === "config" && tag("config", "It can only be changed in the config"),
        ];
  const limits = ({ rpm, tpm, max_concurrent: runs }) =>
    joined(rpm && `${count(rpm)} rpm`, tpm && `${count(tpm)} tpm`, runs && `${runs} at once`);
  const columns = [
    { title: "Name", style: "wide", cell: (key) => h("div.named", name(key)) },
    { title: "Status", cell: statusOf },
    { title: "Models", style: "roomy muted", cell: (key) => inWords("models", key.models) },
    { title: "Limits", style: "roomy muted", cell: (key) => limits(key) || "None" },
    {
      title: "Expires",
      style: "roomy muted",
      cell: ({ expires_at }) => (expires_at ? day(expires_at) : "Never"),
    },
    { title: "Spent", style: "spent", cell: spendLine },
  ];
  const rowId = (key) => `${key.source}:${key.name}`;
  return card(plural(total, "key"), ONLY_PRICED, table(columns, data, rowId));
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
      const gone = emptyCard("key", "There is no such key", "It may have been revoked.");
      return show(view, back, heading(name), gone);
    }
    const actions = key?.source === "api" && [
      button("Edit", () => editKey(key).then(load)),
      button("Rotate", () => rotateKey(key).then(load)),
      button("Revoke", () => revokeKey(key).then(load), "danger"),
    ];
    show(
      view,
      back,
      heading(name, key && statusOf(key), actions),
      error && notice("bad", "The key cannot be read", error.message),
      key && [spendCard(key), settingsCard(key)],
    );
  }

  on("keys", found.load, signal);
  draw();
}

function spendCard(key) {
  const own = new URLSearchParams({ key: key.id });
  return card(
    "Spend",
    [
      h("a", { href: `#/usage?by=model&${own}` }, "Its usage"),
      h("a", { href: `#/runs?${own}` }, "Its runs"),
    ],
    spendFacts(key),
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
