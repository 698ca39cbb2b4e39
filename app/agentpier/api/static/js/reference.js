// The API reference by itself, for a reader who has no key.

import { byId, h, show } from "./dom.js";
import { anchorOf, referencePage } from "./pages/reference.js";
import { railItem, themeButton } from "./parts/widgets.js";

show(byId("foot"), railItem("a", { href: "./" }, "overview", "Dashboard"), themeButton());
const sections = await referencePage(byId("page"), {});
show(
  byId("contents"),
  sections.map((name) => h("a.rail-item", { href: `#${anchorOf(name)}` }, name)),
);
byId(location.hash.slice(1))?.scrollIntoView();
