// The server's schedules.

import { h } from "./dom.js";
import { dateTime, tapeRoute, when } from "./format.js";
import { listing } from "./listing.js";
import { act } from "./server.js";
import { exact } from "./text.js";
import { badge, button } from "./widgets.js";

export function schedules(fields, signal) {
  return listing(signal, {
    title: "Schedules",
    method: "schedules",
    key: "name",
    row,
    advice: "Add a [[cron]] table to the config.",
  });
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
