// One tape: its turns as they happen, with the means to steer, stop and go on.

import { composer } from "./composer.js";
import { h, refill } from "./dom.js";
import { feed } from "./feed.js";
import { cost, count, shortName, tokensOf } from "./format.js";
import { act, poll } from "./server.js";
import { exact, prose } from "./text.js";
import { badge, button, confirming, problem, tapeLink } from "./widgets.js";

/** Pixels from the page's end within which it goes on scrolling with the turn. */
const NEAR_END = 60;
/** Milliseconds between looks at the cost. */
const COST_PAUSE = 1500;

const atEnd = () => document.documentElement.scrollHeight - scrollY - innerHeight < NEAR_END;
const isOpen = ({ status }) => ["running", "waiting", "suspended"].includes(status);

export function tape({ name = "", at }, signal, agents) {
  const [title, facts, spent, controls] = [
    h("h1", exact(shortName(name))),
    h("span.meta"),
    h("span.meta"),
    h(".choices"),
  ];
  const trouble = problem();
  const picker = h(
    "select",
    { ariaLabel: "Agent" },
    agents.map(({ name }) => h("option", { value: name }, name)),
  );
  const form = composer(name, send, picker);
  const dock = h(".dock", { hidden: true }, form);
  const target = Number(at) > 0 ? Math.floor(at) : undefined;
  let summary;
  let pinned = !target;

  const rows = feed(name, signal, {
    target,
    around,
    reading: () => !pinned,
    failed: trouble.failed,
  });
  function around(draw, latest) {
    const first = !summary;
    if (summary?.agent !== latest.agent && agents.some(({ name }) => name === latest.agent))
      picker.value = latest.agent;
    summary = latest;
    draw();
    describe();
    if (!first) return;
    rows.querySelector(".target")?.scrollIntoView({ block: "center" });
    price();
  }

  // Scrolling up, or opening something, lets go of the end. Scrolling back takes hold of it again.
  let lastY = 0;
  const scrolled = () => {
    pinned = atEnd() || (pinned && scrollY >= lastY);
    lastY = scrollY;
  };
  addEventListener("scroll", scrolled, { signal });
  rows.addEventListener(
    "click",
    ({ target }) => target.closest("summary, .small") && (pinned = false),
  );
  rows.addEventListener("jump", () => (pinned = true));
  const growth = new ResizeObserver(
    () => pinned && summary?.following && scrollTo(0, document.documentElement.scrollHeight),
  );
  growth.observe(document.body);
  signal.addEventListener("abort", () => growth.disconnect());

  function describe() {
    const { status, turn, parent } = summary;
    refill(title, summary.title, (text) => (text ? prose(text) : exact(shortName(name))));
    refill(facts, [status, parent], () => [
      badge(status),
      h("span", { title: name }, exact(shortName(name))),
      parent && h("span", "works for ", tapeLink(parent)),
    ]);
    const stop = (how) => () => act("stop", { turn, how });
    const running = status === "running";
    refill(controls, [status, turn], () => {
      if (running) return button(".danger", "Stop", stop("interrupt"));
      return (
        isOpen(summary) &&
        !parent &&
        confirming("Cancel turn", "Cancel this turn for good?", stop("cancel"))
      );
    });
    dock.hidden = !agents.length || (Boolean(parent) && !running);
    picker.hidden = isOpen(summary);
    refill(form.submit, isOpen(summary), (open) => (open ? "Steer" : "Send"));
    form.text.placeholder = isOpen(summary) ? "Steer this turn" : "Continue on this tape";
  }

  async function send(text) {
    if (isOpen(summary)) await act("steer", { turn: summary.turn, text });
    else await act("start", { agent: picker.value, prompt: text, tape: name });
    rows.toEnd();
  }

  let priced;
  const price = poll(
    signal,
    async (ask) => {
      if (!summary?.turn || summary.head === priced) return;
      const totals = await ask("cost", { tape: name, turn: summary.turn });
      priced = totals.head;
      const figure = (label, total) =>
        total && h("span", label, `${count(tokensOf(total.usage))} tokens, `, h("b", cost(total)));
      const same = JSON.stringify(totals.turn) === JSON.stringify(totals.tape);
      refill(spent, totals, () =>
        same
          ? figure("", totals.tape)
          : [figure("Turn: ", totals.turn), figure("Tape: ", totals.tape)],
      );
    },
    { pause: COST_PAUSE },
  );

  return [
    h("header.top.sticky", h(".grow", title, h(".meta", facts, spent)), controls),
    trouble,
    rows,
    dock,
  ];
}
