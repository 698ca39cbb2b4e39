// The shell: navigation, the connection's state, and which page is on show.

import { refusals, savedKey, switchKey } from "./api.js";
import { byId, h, show } from "./dom.js";
import { approvalPage, approvalsPage } from "./pages/approvals.js";
import { connectionsPage } from "./pages/connections.js";
import { keysPage } from "./pages/keys.js";
import { modelsPage } from "./pages/models.js";
import { overviewPage } from "./pages/overview.js";
import { playgroundPage } from "./pages/playground.js";
import { referencePage } from "./pages/reference.js";
import { runPage } from "./pages/run.js";
import { runsPage } from "./pages/runs.js";
import { usagePage } from "./pages/usage.js";
import { icon } from "./parts/icons.js";
import { askForKey } from "./parts/key-prompt.js";
import { empty, notice, railItem, themeButton } from "./parts/widgets.js";
import { on, session, startSession } from "./session.js";

// A page is `(element, {id, query, signal})`. Its signal aborts when the user leaves.
const TABS = [
  { path: "", title: "Overview", page: overviewPage },
  { path: "runs", title: "Runs", page: runsPage, itemPage: runPage },
  { path: "approvals", title: "Approvals", page: approvalsPage, itemPage: approvalPage },
  { path: "playground", title: "Playground", page: playgroundPage },
  { path: "models", title: "Models", page: modelsPage },
  { path: "usage", title: "Usage", page: usagePage },
  { path: "keys", title: "Keys", icon: "key", page: keysPage, isForAdmin: true },
  { path: "connections", title: "Connections", page: connectionsPage },
  { path: "reference", title: "API reference", icon: "book", page: referencePage },
];
// A phone's bar has room for these many tabs. The others are behind "More".
const ON_THE_BAR = 4;
const CONNECTION = {
  connecting: "Connecting",
  live: "Live",
  lost: "Reconnecting",
  silent: "No answer",
};
const TROUBLE = { lost: "The server cannot be reached", silent: "The server is not answering" };

const main = document.querySelector("main");
let current;
let visit;
let isMenuOpen = false;

function navigate() {
  const [, path = "", id, search] =
    /^#\/([^/?]*)(?:\/([\w-]+))?\/?(?:\?(.*))?/.exec(location.hash) ?? [];
  current = TABS.find((tab) => tab.path === path);
  isMenuOpen = false;
  visit?.abort();
  visit = new AbortController();
  const element = h("div.page");
  byId("page").replaceChildren(element);
  const page = (id ? current?.itemPage : current?.page) ?? missingPage;
  page(element, { id, query: new URLSearchParams(search), signal: visit.signal });
  drawShell();
}

function missingPage(element) {
  show(
    element,
    empty("overview", "There is no such page", h("a", { href: "#/" }, "Go to the overview")),
  );
}

function drawShell() {
  const { waiting } = session;
  document.title = `${waiting ? `(${waiting}) ` : ""}${current?.title ?? "Not found"} · Agentpier`;
  const tabs = TABS.filter((tab) => !tab.isForAdmin || session.rights?.is_admin);
  const [first, others] = [tabs.slice(0, ON_THE_BAR), tabs.slice(ON_THE_BAR)];
  const more = {
    "aria-expanded": String(isMenuOpen),
    "data-current": others.includes(current),
    onclick: () => setMenu(!isMenuOpen),
  };
  show(
    byId("tabs"),
    first.map(tabLink),
    railItem("button.more", more, "more", "More"),
    h("div.others", others.map(tabLink)),
  );
  show(
    byId("foot"),
    themeButton(),
    savedKey() && railItem("button", { onclick: () => switchKey(null) }, "leave", "Forget key"),
    h("span.pulse", { "data-state": session.connection }, CONNECTION[session.connection]),
  );
  const lost = "What you see may be out of date. It catches up as soon as the server is back.";
  show(
    byId("connection"),
    session.connection in TROUBLE && notice("warn", TROUBLE[session.connection], lost),
  );
}

function tabLink(tab) {
  return h(
    "a.rail-item",
    { href: `#/${tab.path}`, "aria-current": tab === current && "page" },
    icon(tab.icon ?? tab.title.toLowerCase()),
    h("span", tab.title),
    tab.page === approvalsPage && session.waiting > 0 && h("span.tally", session.waiting),
  );
}

function setMenu(isOpen) {
  isMenuOpen = isOpen;
  drawShell();
}

addEventListener("click", ({ target }) => isMenuOpen && !target.closest(".more") && setMenu(false));
byId("tabs").onkeydown = ({ key }) => {
  if (key !== "Escape" || !isMenuOpen) return;
  setMenu(false);
  document.querySelector(".more").focus();
};
addEventListener("hashchange", () => {
  scrollTo(0, 0);
  navigate();
  if (!main.contains(document.activeElement)) main.focus({ preventScroll: true });
});
byId("skip").onclick = () => main.focus();
refusals.addEventListener("unauthorized", askForKey, { once: true });
on("change", drawShell);
navigate();
startSession();
