// The server's schedules.

import { h, refill, sync } from "./dom.js";
import { dateTime, tapeRoute, when } from "./format.js";
import { act, poll } from "./server.js";
import { exact } from "./text.js";
import { badge, button, empty, heading, problem } from "./widgets.js";

export function schedules(fields, signal) {
  const [list, below, trouble] = [h(".card.rows"), h(""), problem()];
  async function load(ask) {
    const found = await ask("schedules");
    sync(
      list,
      found.map((each) => ({ key: each.name, ...each })),
      row,
    );
    refill(
      below,
      found.length,
      (any) =>
        !any &&
        empty(
          "schedules",
          "No schedules",
          "Add a ",
          h("code", "[[cron]]"),
          " table to the config.",
        ),
    );
  }
  poll(signal, load, { failed: trouble.failed });
  return [heading("Schedules"), trouble, list, below];
}

function row({ name, expression, zone, agent, next_tick, last_tick, last_tape, last_status }) {
  const run = async () => (location.hash = tapeRoute((await act("run_schedule", { name })).tape));
  const last = [badge(last_status), last_tick && when(last_tick)];
  return h(
    ".row.wraps",
    { tabIndex: -1, "data-item": "" },
    h(
      ".grow",
      h(".title", exact(name)),
      h(".meta", h("code", expression), h("span", zone), h("span", agent)),
    ),
    h(
      ".figure",
      h(".faint", "Next"),
      next_tick ? h("", { title: dateTime(next_tick) }, when(next_tick)) : "never",
    ),
    h(
      ".figure.wide",
      h(".faint", "Last"),
      last_tape
        ? h("a.meta", { href: tapeRoute(last_tape) }, last)
        : last_tick
          ? h(".meta", last)
          : "never",
    ),
    button("", "Run now", run),
  );
}
