// Sign-ins to MCP servers: starting one, seeing whose there are, and revoking one.

import { send } from "../api.js";
import { h, show } from "../dom.js";
import { day, minute } from "../format.js";
import { button, field, pager } from "../parts/controls.js";
import { copyable } from "../parts/copy.js";
import { ask } from "../parts/dialog.js";
import { listing } from "../parts/listing.js";
import {
  badge,
  card,
  emptyCard,
  heading,
  notice,
  outsideLink,
  prose,
  table,
} from "../parts/widgets.js";
import { on, session } from "../session.js";

const PAGE = 50;
const POLL_MS = 3000;
const SCOPES = {
  shared: "One sign-in serves every key",
  key: "Each key signs in",
  user: "Each user of a key signs in",
  conversation: "Each key, or user of a key, signs in",
};
const STATES = { active: "signed in", expired: "expired", unused: "unused" };

export function connectionsPage(element, { signal }) {
  const cursors = [];
  const query = () => ({ limit: PAGE, cursor: cursors.at(-1) });
  const signIns = listing("sign-ins", query, draw, signal, POLL_MS);
  let warning = null;

  async function revoke(signIn) {
    const answer = await askToRevoke(signIn);
    if (!answer) return;
    warning =
      !answer.revoked_at_provider &&
      `The tokens are deleted here. To be sure, also remove Agentpier from your account at \`${signIn.server}\`.`;
    signIns.load();
  }

  function draw() {
    const { answer, error, load } = signIns;
    const { servers = [], data = [] } = answer ?? {};
    const none = "An MCP server with `auth: oauth` in the config appears here.";
    show(
      element,
      heading("Connections", "The accounts that tools act under, at MCP servers that want one."),
      error && notice("bad", "The sign-ins cannot be read", error.message),
      warning && notice("warn", "The provider did not confirm the revocation", warning),
      servers.length > 0
        ? card("Servers", null, h("ul.list", servers.map(serverItem)))
        : answer && emptyCard("connections", "No server takes a sign-in", prose(none)),
      servers.length + data.length > 0 &&
        card(
          "Sign-ins",
          null,
          data.length
            ? signInTable(answer, revoke)
            : h("p.body.muted", "Nobody has signed in yet."),
        ),
      pager(cursors, answer?.next_cursor, load),
    );
  }

  on("change", draw, signal);
  document.addEventListener("visibilitychange", signIns.load, { signal });
  draw();
}

function serverItem(server) {
  const { name, scope } = server;
  const isAllowed = scope !== "shared" || session.rights?.is_admin;
  const start = { "aria-label": `Sign in to ${name}`, onclick: () => startSignIn(server) };
  return h(
    "li.spread",
    h("b", name),
    h("span.muted", isAllowed ? SCOPES[scope] : "The admin signs in for every key"),
    isAllowed && h("button.button", start, "Sign in"),
  );
}

const whose = ({ key, user }) => (key ? [user, key].filter(Boolean).join(" on ") : "every key");

function signInTable({ data, servers }, revoke) {
  function controls(signIn) {
    const server = servers.find(({ name }) => name === signIn.server);
    const label = `Revoke ${signIn.server} for ${whose(signIn)}`;
    return [
      signIn.state === "expired" &&
        server &&
        button("Sign in again", () => startSignIn(server, signIn), "roomy"),
      h("button.button.danger", { "aria-label": label, onclick: () => revoke(signIn) }, "Revoke"),
    ];
  }
  const scopes = (signIn) => signIn.scopes.join(", ");
  const columns = [
    { title: "Server", cell: ({ server }) => h("b", server) },
    { title: "For", style: "wide", cell: (row) => h("span", { title: whose(row) }, whose(row)) },
    { title: "State", cell: ({ state }) => badge(STATES[state]) },
    {
      title: "Scopes",
      style: "roomy muted",
      cell: (row) => h("span", { title: scopes(row) }, scopes(row)),
    },
    { title: "Since", style: "roomy muted", cell: (row) => day(row.signed_in_at) },
    { title: h("span.unseen", "Actions"), style: "controls", cell: controls },
  ];
  return table(columns, data, ({ server, key, user }) => JSON.stringify([server, key, user]));
}

async function startSignIn({ name: server, scope }, earlier = {}) {
  const input = (name, more) => h("input", { name, value: earlier[name], ...more });
  const fields = [
    scope !== "shared" &&
      session.rights?.is_admin &&
      field(
        "For the key",
        input("key", { placeholder: session.rights.key }),
        "Leave it empty for your own.",
      ),
    ["user", "conversation"].includes(scope) &&
      field(
        "For the user",
        input("user", { required: scope === "user" }),
        "As requests name them.",
      ),
  ].filter(Boolean);
  const submit = (form) => {
    const given = [...new FormData(form)].map(([name, text]) => [name, text.trim() || null]);
    return send("POST", "sign-ins", { server, ...Object.fromEntries(given) });
  };
  const title = `Sign in to ${server}`;
  const body = [h("p", "You get a link to its sign-in page, to open or to pass on."), fields];
  const link = await ask({ title, body, action: "Get the link", submit });
  if (link)
    await ask({ title, body: linkView(link), action: "Done", tone: "plain", isFinal: true });
}

function linkView(link) {
  const text = `Whoever opens it lets ${whose(link)} act under their account. It works once, until ${minute(link.expires_at)}.`;
  const open = outsideLink(link.url, "Open the sign-in page", "button primary");
  return [h("p", text), open, copyable(link.url)];
}

function askToRevoke(signIn) {
  const { server, key, user } = signIn;
  return ask({
    title: `Revoke the sign-in to ${server}?`,
    body: h("p", `Its tools stop working for ${whose(signIn)} until someone signs in again.`),
    action: "Revoke sign-in",
    tone: "danger",
    submit: () =>
      send("DELETE", `sign-ins/${encodeURIComponent(server)}`, undefined, { key, user }),
  });
}
