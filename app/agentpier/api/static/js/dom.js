// Builds elements, and brings the page up to date in place. A string only ever becomes a text node.

const SVG_TAGS = new Set(["svg", "path"]);

export const byId = (id) => document.getElementById(id);

/** `h("a.link.quiet", {href, key, onclick}, ...children)`. The attributes are optional. */
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const node = SVG_TAGS.has(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  if (classes.length) node.setAttribute("class", classes.join(" "));
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (name === "key" || name.startsWith("on")) node[name] = value;
    else if (value !== false && value != null)
      setAttribute(node, name, value === true ? "" : value);
  }
  for (const child of nodesOf(children)) node.append(child);
  return node;
}

/**
 * Makes `parent` look like `children`, keeping the nodes that it has, and so their focus,
 * selection and scroll. Nodes match by `key`, or else by place. A node with state of its own,
 * such as a form, needs a key and must be a direct child.
 */
export function show(parent, ...children) {
  const present = [...parent.childNodes];
  const keyed = new Map(present.map((node) => [node.key, node]));
  const unkeyed = present.filter((node) => !node.key).values();
  const next = nodesOf(children).map((node) => {
    const old = node.key ? keyed.get(node.key) : unkeyed.next().value;
    return old !== node && old?.nodeName === node.nodeName ? patch(old, node) : node;
  });
  const wanted = new Set(next);
  for (const node of present) {
    // A row that has left its list stays for as long as it has the focus.
    const isHeld = node.key && node.contains(document.activeElement);
    if (!wanted.has(node) && !isHeld) node.remove();
  }
  let cursor = parent.firstChild;
  for (const node of next) {
    while (cursor && !wanted.has(cursor) && node.parentNode === parent) cursor = cursor.nextSibling;
    if (node === cursor) cursor = cursor.nextSibling;
    else parent.insertBefore(node, cursor);
  }
}

function patch(old, node) {
  if (node.nodeType !== Node.ELEMENT_NODE) {
    // Appending keeps a selection in text that is still arriving.
    if (!node.data.startsWith(old.data)) old.data = node.data;
    else if (node.length > old.length) old.appendData(node.data.slice(old.length));
    return old;
  }
  for (const name of old.getAttributeNames()) {
    if (name !== "open" && !node.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of node.attributes) {
    if (name !== "open" && old.getAttribute(name) !== value) setAttribute(old, name, value);
  }
  old.onclick = node.onclick;
  show(old, [...node.childNodes]);
  return old;
}

function setAttribute(node, name, value) {
  // The content security policy forbids the attribute, but not the object model.
  if (name === "style") node.style.cssText = value;
  else node.setAttribute(name, value);
}

/** An absent child leaves a comment, so that its siblings keep their places. */
function nodesOf(children) {
  return children.flat(Infinity).map((child) => {
    if (child instanceof Node) return child;
    return child == null || child === false || child === "" ? new Comment() : new Text(child);
  });
}
