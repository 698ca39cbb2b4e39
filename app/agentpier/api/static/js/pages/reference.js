// The API reference: `/openapi.json` as a page, in the dashboard and by itself at `/docs`.

import { get } from "../api.js";
import { h, show } from "../dom.js";
import { json } from "../format.js";
import { filterForm, searchBox } from "../parts/controls.js";
import { icon } from "../parts/icons.js";
import { schemaViews } from "../parts/schema.js";
import { emptyCard, heading, notice, payload, prose, tag } from "../parts/widgets.js";

const RIGHTS = {
  anyone: "no key",
  key: "any key",
  model: "any key",
  own: "any key",
  maker: "any key",
  approver: "approver",
  scraper: "can_scrape",
  admin: "admin",
};
const KEY_HEADER = {
  name: "authorization",
  schema: { type: "string" },
  description: "`Bearer` and the key. The key alone in `x-api-key` works too.",
};

/** Gives the names of its sections, once they are on show. */
export async function referencePage(element, { signal }) {
  element.classList.add("reference");
  try {
    return render(element, await get("openapi.json", {}, signal));
  } catch ({ message }) {
    show(element, notice("bad", "The reference cannot be shown", message));
    return [];
  }
}

export const anchorOf = (section) => section.toLowerCase().replaceAll(" ", "-");

function render(element, { info, paths, components }) {
  const views = schemaViews(components.schemas);
  const routes = Object.entries(paths).flatMap(([path, methods]) =>
    Object.entries(methods).map(([method, operation]) => {
      const route = { path, method, ...operation };
      const text = `${method} ${path} ${route.summary}`.toLowerCase();
      return { section: route.tags?.[0] ?? "Other", text, row: routeRow(route, views) };
    }),
  );
  const sections = [...Map.groupBy(routes, ({ section }) => section)].map(([name, members]) => {
    const rows = members.map(({ row }) => row);
    const title = h("h2.section", { id: anchorOf(name) }, name);
    return { name, rows, block: h("section.stack", title, h("div.card", rows)) };
  });
  const nothing = emptyCard("book", "No route matches");
  nothing.hidden = true;

  function oninput({ target }) {
    const words = target.value.toLowerCase().split(" ");
    for (const { text, row } of routes) row.hidden = !words.every((word) => text.includes(word));
    for (const { rows, block } of sections) block.hidden = rows.every((row) => row.hidden);
    nothing.hidden = sections.some(({ block }) => !block.hidden);
  }

  const file = h("a.button", { href: "openapi.json", target: "_blank" }, "openapi.json");
  element.append(
    heading("API reference", `Version ${info.version}.`, file),
    h("p.muted", prose(info.description)),
    filterForm({ oninput }, searchBox("Find a route")),
    ...sections.map(({ block }) => block),
    nothing,
  );
  return sections.map(({ name }) => name);
}

/** Filled only when opened, since all of them together are some 10,000 elements. */
function routeRow(route, views) {
  const { path, method, summary } = route;
  const ontoggle = ({ target }) =>
    target.children.length > 1 || target.append(routeBody(route, views));
  return h(
    "details.route",
    { ontoggle },
    h(
      "summary",
      icon("chevron"),
      h("span.method", { "data-method": method }, method),
      h(
        "code",
        path.split(/(?=[/:])/).map((part) => [h("wbr"), part]),
      ),
      h("span.muted", prose(summary)),
      route["x-right"] && tag(RIGHTS[route["x-right"]]),
    ),
  );
}

function routeBody(route, { field, shape }) {
  const { summary, description = "", parameters = [], requestBody, responses, security } = route;
  const socket = route["x-websocket"];
  const part = (title, ...body) => h("section", h("h3", title), body);
  const entry = ({ name, in: place, schema, description, required }) =>
    field(name, { ...schema, description }, required, place !== "header" && place);
  const list = (title, entries) =>
    entries.length > 0 && part(title, h("ul.fields", entries.map(entry)));
  const bodies = (content = {}) =>
    Object.entries(content).map(([media, { schema }]) => [
      h("p.muted", h("code", media)),
      schema && shape(schema),
    ]);
  const answer = ([status, { content, headers = {} }]) => {
    const isError = status === "default";
    const named = Object.entries(headers).map(([name, header]) => ({ name, ...header }));
    return [
      part(isError ? "Errors" : socket ? "Server's messages" : `Response ${status}`, bodies(content)),
      list(isError ? "Error headers" : "Response headers", named),
    ];
  };
  const { header = [], other = [] } = Object.groupBy(parameters, ({ in: place }) =>
    place === "header" ? place : "other",
  );
  const [{ content = {} }] = Object.values(responses);
  return h(
    "div.body",
    h(
      "div",
      [summary, ...description.split("\n\n")].map((text) => h("p", prose(text))),
    ),
    h(
      "div.example",
      socket ? payload("Example message", socket.example) : payload("Example request", curl(route)),
      payload("Example response", Object.values(content)[0]?.example),
    ),
    list("Parameters", other),
    list("Request headers", security ? header : [KEY_HEADER, ...header]),
    socket && part("Client's messages", shape(socket.schema)),
    requestBody && part("Request body", bodies(requestBody.content)),
    Object.entries(responses).map(answer),
  );
}

function curl({ path, method, parameters = [], requestBody, security }) {
  const quoted = (text) => `'${text.replaceAll("'", "'\\''")}'`;
  const given = (place) =>
    parameters
      .filter((parameter) => parameter.in === place && "example" in parameter)
      .map(({ name, example }) => [name, example]);
  const filled = given("path").reduce(
    (text, [name, value]) => text.replace(`{${name}}`, value),
    path,
  );
  const url = new URL(`.${filled}`, location.href);
  url.search = new URLSearchParams(given("query"));
  const [[media, { example } = {}] = []] = Object.entries(requestBody?.content ?? {});
  const isJson = media === "application/json";
  const headers = [...given("header"), ...(isJson ? [["content-type", media]] : [])];
  const form = Object.entries(isJson ? {} : (example ?? {}));
  return [
    `curl ${method === "get" ? "" : `-X ${method.toUpperCase()} `}${quoted(url.href)}`,
    !security && '-H "authorization: Bearer $AGENTPIER_KEY"',
    ...headers.map(([name, value]) => `-H ${quoted(`${name}: ${value}`)}`),
    ...form.map(([name, value]) => `-F ${quoted(`${name}=${value}`)}`),
    isJson && example && `-d ${quoted(json(example))}`,
  ]
    .filter(Boolean)
    .join(" \\\n  ");
}
