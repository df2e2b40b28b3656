// The requests that wait on all tapes.

import { h, refill } from "./dom.js";
import { route } from "./format.js";
import { showRequests } from "./requests.js";
import { poll } from "./server.js";
import { button, empty, heading, problem, searchBox } from "./widgets.js";

export function inbox(fields, signal) {
  let query = fields.query ?? "";
  let skip = 0;
  const [list, below, trouble] = [h(".stack.roomy"), h(""), problem()];

  const again = poll(signal, load, { failed: trouble.failed });
  async function load(ask) {
    const { requests, ...page } = await ask("inbox", { query, skip });
    skip = page.skip;
    showRequests(list, requests, { withTape: true });
    refill(below, [page, query], () => (page.total ? pager(page) : nothing()));
  }

  function turnTo(place) {
    skip = place;
    scrollTo(0, 0);
    again();
  }

  function pager({ total, skip, size }) {
    if (total <= size) return null;
    const end = Math.min(skip + size, total);
    const to = (label, place, disabled) => button("", label, () => turnTo(place), { disabled });
    return h(
      ".pager",
      to("Older", Math.max(skip - size, 0), !skip),
      h(
        "span",
        `${(skip + 1).toLocaleString()}–${end.toLocaleString()} of ${total.toLocaleString()}`,
      ),
      to("Newer", end, end === total),
      to("Newest", total, end === total),
    );
  }

  const nothing = () =>
    query.trim()
      ? empty(
          "search",
          "No request matches",
          "The filter looks at tapes, tools, commands, paths and questions.",
        )
      : empty(
          "inbox",
          "Nothing waits for you",
          "Approvals and questions from every tape arrive here.",
        );

  const filter = searchBox("Filter requests", query, (text) => {
    history.replaceState(null, "", route("inbox", { query: (query = text) }));
    turnTo(0);
  });
  return [heading("Inbox", filter), trouble, list, below];
}
