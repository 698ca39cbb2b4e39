// Line icons on a 20-unit grid.

import { h } from "../dom.js";

const PATHS = {
  overview: "M2.5 10.5h3l2.5-6 4 11 2.5-5h3",
  runs: "M3 5h8M6 10h8M10 15h7",
  approvals: "M10 2.5l6 2v5c0 3.8-2.4 6.5-6 8-3.6-1.5-6-4.2-6-8v-5zM7.5 10l1.8 1.8 3.2-3.6",
  playground:
    "M5 3.5h10a2 2 0 0 1 2 2v6a2 2 0 0 1-2 2H9.5L6 16.5v-3H5a2 2 0 0 1-2-2v-6a2 2 0 0 1 2-2z",
  models: "M10 2.5l6.5 3.7v7.6L10 17.5l-6.5-3.7V6.2zM3.5 6.2L10 10l6.5-3.8M10 10v7.5",
  book: "M10 5.5C8.5 4 6 3.8 3 4v11c3-.2 5.5 0 7 1.5 1.5-1.5 4-1.7 7-1.5V4c-3-.2-5.5 0-7 1.5v11",
  theme: "M10 3a7 7 0 1 0 7 7.5A5.5 5.5 0 0 1 10 3z",
  key: "M9 11a3.5 3.5 0 1 0-5 5 3.5 3.5 0 0 0 5-5l7.5-7.5M14 6l2.5 2.5",
  usage: "M4 16.5v-5M10 16.5v-13M16 16.5v-9",
  connections: "M7.5 2.5V6M12.5 2.5V6M5 6h10v3a5 5 0 0 1-10 0zM10 14v3.5",
  more: "M3.5 5.5h13M3.5 10h13M3.5 14.5h13",
  leave: "M8 3.5H5a1.5 1.5 0 0 0-1.5 1.5v10A1.5 1.5 0 0 0 5 16.5h3M8.5 10h8M13.5 7l3 3-3 3",
  chevron: "M8 5.5l4.5 4.5L8 14.5",
};

export const icon = (name) =>
  h("svg.icon", { viewBox: "0 0 20 20", "aria-hidden": "true" }, h("path", { d: PATHS[name] }));
