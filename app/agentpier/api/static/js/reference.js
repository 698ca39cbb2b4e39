// The API reference: `/openapi.json` as a page.

import { get } from "./api.js";
import { h, show } from "./dom.js";
import { icon } from "./parts/icons.js";
import { schemaViews } from "./parts/schema.js";
import { heading, notice, prose, railItem, themeButton } from "./parts/widgets.js";

const byId = (id) => document.getElementById(id);

function render({ info, paths, components }) {
  const { field, shape } = schemaViews(components.schemas);
  const part = (title, ...body) => h("section", h("h3", title), body);
  const bodies = (content = {}) =>
    Object.entries(content).map(([media, { schema }]) => [
      h("p.muted", h("code", media)),
      schema && shape(schema),
    ]);

  function route({ path, method, summary, description, parameters = [], requestBody, responses }) {
    const parameter = ({ name, in: place, schema, required }) =>
      field(name, schema, required, place);
    return h(
      "details.route",
      h(
        "summary",
        icon("chevron"),
        h("span.method", { "data-method": method }, method),
        h("code", path),
        h("span.muted", prose(description ?? summary)),
      ),
      h(
        "div.body",
        h("p", prose(description ?? summary)),
        parameters.length > 0 && part("Parameters", h("ul.fields", parameters.map(parameter))),
        requestBody && part("Request body", bodies(requestBody.content)),
        Object.entries(responses).map(([status, { content }]) =>
          part(status === "default" ? "Errors" : `Response ${status}`, bodies(content)),
        ),
      ),
    );
  }

  const routes = Object.entries(paths).flatMap(([path, methods]) =>
    Object.entries(methods).map(([method, operation]) => ({ path, method, ...operation })),
  );
  const groups = [...Map.groupBy(routes, ({ tags }) => tags?.[0] ?? "other")];
  const lead = `Version ${info.version}. Send a key as \`Authorization: Bearer\` or \`x-api-key\`.`;
  show(
    byId("contents"),
    groups.map(([name]) => h("a.rail-item", { href: `#${name}` }, name)),
  );
  show(
    byId("page"),
    heading("API reference", prose(lead), h("a.button", { href: "openapi.json" }, "openapi.json")),
    groups.map(([name, members]) => [
      h("h2.section", { id: name }, name),
      h("div.card", members.map(route)),
    ]),
  );
  byId(location.hash.slice(1))?.scrollIntoView();
}

show(byId("foot"), railItem("a", { href: "./" }, "overview", "Dashboard"), themeButton());
get("openapi.json").then(render, ({ message }) =>
  show(byId("page"), notice("bad", "The reference cannot be shown", message)),
);
