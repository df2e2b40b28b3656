// Follows a tape. It holds a window of rows, so the page stays small however long the tape is.

import { h, refill } from "./dom.js";
import { fold } from "./fold.js";
import { showRequests } from "./requests.js";
import { ask, poll } from "./server.js";
import { markdown } from "./text.js";
import { showTurns } from "./transcript.js";
import { button, tapeLink } from "./widgets.js";

/** Entries in the window. Past this, those at the far end are dropped. */
const WINDOW = 1000;
/** Entries that are shown after one that a search found. */
const CONTEXT = 40;
/** Milliseconds between polls that wait for news, and between those of a delegate, which do not. */
const [PAUSE, NESTED_PAUSE] = [60, 500];

/**
 * `around(draw, summary)` wraps each redrawing, and `reading()` says that the start of the window
 * must stay. A delegate's feed has `over()` instead, which says that its call has ended.
 */
export function feed(name, signal, { target, around = (draw) => draw(), reading, failed, over }) {
  const [earlier, turns, later] = [h(".pager"), h(".turns"), h(".pager")];
  const [draft, requests] = [h(".said.draft"), h(".stack")];
  const node = h(".feed", earlier, turns, draft, later, requests);
  let held; // { rows, after, last }: the rows with `after < id <= last`.
  let latest = {};
  let following = !target;
  const tape = { name, target, whole, nest: (...given) => nest(signal, ...given) };

  const again = poll(signal, step, { failed });
  async function step(ask) {
    const from = held;
    const place = from
      ? { after: following ? from.last : latest.tape.head }
      : { before: following ? undefined : target + CONTEXT };
    const known = { turn: latest.tape?.turn, drafted: latest.draft?.pieces };
    const page = await ask("tape", { name, ...place, ...known, wait: !over });
    // It was deleted and made again, or so much is new that only the end matters.
    const leap = following && page.tape.head - page.last > WINDOW && !reading?.();
    if (from && (page.tape.uid !== latest.tape.uid || leap)) return toEnd();
    latest = page;
    if (!held) take(page);
    else if (following && held.last === page.after) append(page, reading?.());
    draw();
    if (!over) return PAUSE;
    return over() && page.tape.status !== "running" ? Infinity : NESTED_PAUSE;
  }

  function take({ rows, after, last, tape: { head } }) {
    held = { rows, after, last };
    following ||= last >= head;
    tape.target = rows.findLast(({ id }) => id <= tape.target)?.id; // Not every entry has a row.
  }

  function keep(after, last, rows) {
    held = { after, last, rows: rows.filter(({ id }) => after < id && id <= last) };
  }

  function append({ rows, last }, stay) {
    if (stay && last - held.after > WINDOW) following = false;
    else keep(Math.max(held.after, last - WINDOW), last, [...held.rows, ...rows]);
  }

  async function loadEarlier() {
    const { rows, after, last } = await ask("tape", { name, before: held.after + 1 });
    if (last !== held?.after) return;
    following &&= held.last - after <= WINDOW;
    keep(after, Math.min(held.last, after + WINDOW), [...rows, ...held.rows]);
    inPlace(draw);
  }

  async function loadLater() {
    const page = await ask("tape", { name, after: held.last });
    if (page.after !== held?.last) return;
    append(page);
    following = page.last >= page.tape.head;
    inPlace(draw);
    again();
  }

  /** Keep what is being read where it is, while rows come and go above it. */
  function inPlace(change) {
    const items = [...turns.querySelectorAll(":scope > .turn > .items > *")];
    const tops = new Map(items.map((item) => [item, item.getBoundingClientRect().top]));
    change();
    const anchor = items.findLast((item) => item.isConnected && tops.get(item) < innerHeight);
    if (anchor) scrollBy(0, anchor.getBoundingClientRect().top - tops.get(anchor));
  }

  function toEnd() {
    [held, following, tape.target] = [undefined, true, undefined];
    node.dispatchEvent(new Event("jump"));
    again();
  }

  async function whole(id) {
    const row = { ...(await ask("whole_entry", { tape: name, id })), whole: true };
    held.rows = held.rows.map((old) => (old.id === id ? row : old));
    draw();
  }

  function draw() {
    const { status } = latest.tape;
    around(
      () => {
        refill(earlier, held.after > 0, (any) => any && button(".small", "Earlier", loadEarlier));
        showTurns(
          turns,
          fold(held.rows, { running: following && status === "running", now: latest.now }),
          tape,
        );
        refill(draft, following && latest.draft?.body, (body) => body && markdown(body));
        refill(
          later,
          following,
          () =>
            !following && [
              button(".small", "Later", loadLater),
              button(".small", "Jump to the end", toEnd),
            ],
        );
        showRequests(requests, latest.requests);
      },
      { ...latest.tape, following },
    );
  }

  return Object.assign(node, {
    toEnd: () => (following ? node.dispatchEvent(new Event("jump")) : toEnd()),
  });
}

/** A delegate has a tape of its own. A CLI's subagent has none, which shows once its call is over. */
function nest(outer, name, inner, over) {
  const gone = new AbortController();
  const signal = AbortSignal.any([outer, inner, gone.signal]);
  const node = h(".nested", { hidden: true });
  function around(draw) {
    if (!node.isConnected) return gone.abort();
    node.hidden = false;
    draw();
  }
  const failed = (error) => error && (over() || !node.isConnected) && gone.abort();
  node.append(feed(name, signal, { around, failed, over }), h(".meta", "On tape ", tapeLink(name)));
  return node;
}
