// The list of tapes, and search.

import { h, refill, sync } from "./dom.js";
import { route, shortName, tapeRoute, when } from "./format.js";
import { poll } from "./server.js";
import { exact, prose } from "./text.js";
import { badge, empty, heading, problem, searchBox } from "./widgets.js";

/** Milliseconds between polls of the list, and of a search, which costs more. */
const [LIST_PAUSE, SEARCH_PAUSE] = [1500, 15_000];

export function tapes(fields, signal) {
  let { query = "", after } = fields;
  const [list, below, trouble] = [h(".card.rows"), h(""), problem()];

  const again = poll(signal, load, { failed: trouble.failed });
  async function load(ask) {
    const page = await ask("tapes", { query, after });
    // A delegate's tape is reached through its parent's, or by a search.
    const shown = page.tapes.filter((tape) => tape.matches || !tape.parent);
    sync(
      list,
      shown.map((tape) => ({ ...tape, key: tape.name, query })),
      row,
    );
    refill(below, [shown.length, page.next, page.more, query], () => footer(shown, page));
    return query ? SEARCH_PAUSE : LIST_PAUSE;
  }

  function footer(shown, { next, more }) {
    if (more) return h("p.pager", "These are the newest matches. Add a word to narrow them.");
    const to = (label, fields) => h("a.button", { href: route("tapes", fields) }, label);
    if (next || after)
      return h(".pager", after && to("Latest"), next && to("Older", { after: next }));
    if (shown.length) return null;
    if (query)
      return empty("search", "Nothing was found", "A match has every word of the search, whole.");
    return empty(
      "tapes",
      "No tapes yet",
      h("a", { href: route("new") }, "Start a turn"),
      " to make the first.",
    );
  }

  const search = searchBox("Search tapes", query, (text) => {
    [query, after] = [text.trim(), undefined];
    history.replaceState(null, "", route("tapes", { query }));
    again();
  });
  return [heading("Tapes", search), trouble, list, below];
}

function row({ name }) {
  const link = h("a.row", { href: tapeRoute(name), "data-item": "" });
  const found = h("");
  const update = ({ title, agent, status, time, matches = [], query }) => {
    refill(link, [title, agent, status, time], () => [
      h(
        ".grow",
        h(".title", prose(title || shortName(name))),
        h(".meta", agent && h("span", exact(agent)), h("span", exact(shortName(name)))),
      ),
      h(".aside", badge(status), h(".meta", when(time))),
    ]);
    refill(found, [matches, query], () =>
      matches.map(({ id, label, text }) =>
        h(
          "a.match",
          { href: tapeRoute(name, id), "data-item": "" },
          h("span.faint", label),
          h("span", marked(text, query)),
        ),
      ),
    );
  };
  return Object.assign(h("", link, found), { update });
}

function marked(text, query) {
  const words = query.match(/[\p{L}\p{N}]+/gu) ?? ["$^"];
  const parts = text.split(new RegExp(`(${words.join("|")})`, "iu"));
  return parts.map((part, index) => (index % 2 ? h("mark", prose(part)) : prose(part)));
}
