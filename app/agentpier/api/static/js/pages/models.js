// Where each model name goes and why, and the tools of each profile.

import { get } from "../api.js";
import { h, show } from "../dom.js";
import { compact, count, percent, plural, target } from "../format.js";
import { paced } from "../pace.js";
import { filterForm, searchBox } from "../parts/controls.js";
import { modelLight, warnings, watchHealth } from "../parts/health.js";
import { badge, card, facts, heading, notice, prose, table } from "../parts/widgets.js";
import { on, session } from "../session.js";
import { runnerOf } from "../words.js";

const SHOWN_MODELS = 15;

export function modelsPage(element, { signal }) {
  /** What `/resolve` said of each name, and the names for which that is up to date. */
  const [routes, fresh] = [new Map(), new Set()];
  let models = [];
  let asked = null;
  const health = watchHealth(draw, signal);
  const search = searchBox("Model name", {
    placeholder: "Filter, or type any name",
    oninput: () => lookUp(null),
  });
  const onsubmit = () => lookUp(search.value.trim() || "auto");
  const [profiles, list] = [h("div.stack"), h("div.stack")];
  element.append(
    heading("Models and tools", "What each name resolves to, and what each profile may do."),
    filterForm({ onsubmit }, search, h("button.button", "Resolve")),
    list,
    profiles,
  );

  const isMatch = (name) => name.toLowerCase().includes(search.value.trim().toLowerCase());
  const matching = () => models.filter(({ id }) => isMatch(id));

  const resolveShown = paced(
    async () => {
      draw();
      const listed = matching().slice(0, SHOWN_MODELS);
      const names = [asked, ...listed.map(({ id }) => id)];
      await Promise.all(names.filter((name) => name && !fresh.has(name)).map(resolve));
      draw();
    },
    100,
    signal,
  );

  async function resolve(model) {
    fresh.add(model);
    const route = await get("resolve", { model }, signal).catch(({ message }) => ({
      error: message,
    }));
    routes.set(model, route);
  }

  function lookUp(name) {
    asked = name;
    resolveShown();
  }

  async function load() {
    models = (await get("v1/models", {}, signal).catch(() => null))?.data ?? models;
    fresh.clear();
    resolveShown();
  }

  function draw() {
    const shown = session.runtime?.profiles.filter(({ requested }) => isMatch(requested)) ?? [];
    show(
      list,
      warnings(session.runtime, health()),
      routes.has(asked) && routeCard({ requested: asked, ...routes.get(asked) }, health()),
      modelCard(matching(), routes),
    );
    show(
      profiles,
      shown.length > 0 && h("h2.section", "Profiles"),
      shown.map((route) => routeCard(route, health())),
    );
  }

  on("gap", load, signal);
  on("setup", load, signal);
  on("change", draw, signal);
  load();
}

const playground = (model) => `#/playground?${new URLSearchParams({ model })}`;

const destination = (route) =>
  route.deployments?.length > 1 ? plural(route.deployments.length, "deployment") : target(route);

function modelCard(models, routes) {
  const routeOf = ({ id }) => routes.get(id) ?? {};
  const columns = [
    {
      title: "Name",
      style: "whole",
      cell: ({ id }) =>
        h("a.row-link", { href: playground(id), title: "Try it in the playground" }, id),
    },
    {
      title: "Resolves to",
      style: "whole",
      cell: (model) => routeOf(model).error ?? destination(routeOf(model)),
    },
    {
      title: "Because",
      style: "roomy whole muted",
      cell: (model) => prose(routeOf(model).reason ?? ""),
    },
    { title: "Context", style: "roomy number", cell: (model) => compact(model.context_length) },
  ];
  const isCut = models.length > SHOWN_MODELS;
  return card(
    "Names",
    isCut
      ? `${SHOWN_MODELS} of ${count(models.length)}; filter to see others`
      : plural(models.length, "name"),
    models.length
      ? table(columns, models.slice(0, SHOWN_MODELS), ({ id }) => id)
      : h("p.body.muted", "No listed name matches. Others may still resolve."),
  );
}

function routeCard(route, health) {
  const { requested, error, reason, deployments, fallbacks, tools, profile } = route;
  return card(
    requested,
    !error && h("a", { href: playground(requested) }, "Try it"),
    h(
      "div.body",
      error && notice("bad", "It cannot be used", error),
      reason &&
        facts(
          ["Resolves to", destination(route)],
          ["Fallbacks", fallbacks.map(target).join(", ") || null],
          ["Run by", runnerOf(route.runner)],
          ["MCP address", tools?.length && profile ? h("code", mcpAddress(profile)) : null],
          ["Because", prose(reason)],
        ),
    ),
    deployments && deploymentTable(deployments, health),
    tools?.length > 0 && h("ul.list.tools", tools.map(toolItem)),
  );
}

const mcpAddress = (profile) => new URL(`mcp/${encodeURIComponent(profile)}`, location).href;

function deploymentTable(deployments, health) {
  const total = deployments.reduce((sum, { weight }) => sum + weight, 0);
  const columns = [
    { title: "Deployment", style: "whole", cell: target },
    { title: "Weight", style: "number", cell: ({ weight }) => count(weight) },
    { title: "Share", style: "number", cell: ({ weight }) => percent(weight / total) },
    health && { title: "State", style: "number", cell: (to) => modelLight(to, health) },
  ];
  return table(columns.filter(Boolean), deployments, target);
}

function toolItem({ tool, description, denied, needs_approval }) {
  const rule = denied ? "denied" : needs_approval && "needs approval";
  return h(
    "li.spread",
    h("code", tool),
    h("span.muted", { title: description }, description),
    rule && badge(rule),
  );
}
