// Builds elements. Text only ever becomes text nodes, and the page's policy forbids parsing HTML.

const present = (children) => children.flat(Infinity).filter((child) => child || child === 0);

/** `h("a.link", { href }, ...children)`. The properties may be left out. */
export function h(spec, ...children) {
  const [tag, ...classes] = spec.split(".");
  const node = document.createElement(tag || "div");
  node.classList.add(...classes);
  const properties = children[0]?.constructor === Object ? children.shift() : {};
  for (const [name, value] of Object.entries(properties)) {
    if (name.includes("-")) node.setAttribute(name, value);
    else if (value !== undefined) node[name] = value;
  }
  return fill(node, children);
}

export function fill(node, ...children) {
  const fragment = new DocumentFragment();
  for (const child of present(children)) fragment.append(child);
  node.replaceChildren(fragment);
  return node;
}

const shown = new WeakMap();

/** Fill `node` again only if `data` differs from last time, so that focus and selection stay. */
export function refill(node, data, render) {
  const version = JSON.stringify([data]);
  if (shown.get(node) !== version) fill(node, render(data));
  shown.set(node, version);
}

const lists = new WeakMap();

/**
 * Give `parent` one child for each item, by `item.key`. A child with an `update` method is told
 * of its item, and any other is made again when its item changes. Says whether a child has moved.
 */
export function sync(parent, items, render) {
  const before = lists.get(parent) ?? new Map();
  const after = new Map();
  for (const [index, item] of items.entries()) {
    const old = before.get(item.key);
    const version = old?.node.update ? null : JSON.stringify(item);
    const node = old && (old.node.update || old.version === version) ? old.node : render(item);
    node.update?.(item);
    after.set(item.key, { node, version, index });
  }
  for (const [key, { node }] of before) if (after.get(key)?.node !== node) node.remove();
  let next = parent.firstChild;
  for (const { node } of after.values()) {
    if (node === next) next = next.nextSibling;
    else parent.insertBefore(node, next);
  }
  lists.set(parent, after);
  return [...after.keys()].some(
    (key, index) => index < before.size && before.get(key)?.index !== index,
  );
}

const ICONS = {
  logo: "M20 12a8 8 0 1 1-2.8-6.1M18 2v4.5h-4.5",
  inbox: "M3 13l3-8h12l3 8v6H3zM3 13h5l1 3h6l1-3h5",
  tapes: "M4 6h16M4 12h16M4 18h10",
  schedules: "M12 3a9 9 0 1 0 0 18 9 9 0 0 0 0-18zM12 7v5l3 2",
  processes: "M3 12h4l3-7 4 14 3-7h4",
  usage: "M5 20v-7M12 20V4M19 20V9",
  new: "M12 5v14M5 12h14",
  read: "M6 3h8l4 4v14H6zM9 12h6M9 16h6",
  search: "M11 4a7 7 0 1 0 0 14 7 7 0 0 0 0-14zM16 16l5 5",
  edit: "M4 20l1-5L16 4l4 4L9 19zM13 7l4 4",
  shell: "M4 7l5 5-5 5M12 18h8",
  fetch: "M12 3a9 9 0 1 0 0 18 9 9 0 0 0 0-18zM3 12h18M12 3c-5 5-5 13 0 18 5-5 5-13 0-18",
  delegate: "M5 4v7a4 4 0 0 0 4 4h11M15 10l5 5-5 5",
  other: "M12 3l8 4.5v9L12 21l-8-4.5v-9z",
  question: "M4 4h16v12H10l-5 4v-4H4z",
};

export function icon(name) {
  const make = (tag) => document.createElementNS("http://www.w3.org/2000/svg", tag);
  const [svg, path] = [make("svg"), make("path")];
  svg.setAttribute("viewBox", "0 0 24 24");
  svg.ariaHidden = "true";
  path.setAttribute("d", ICONS[name]);
  svg.append(path);
  return svg;
}
