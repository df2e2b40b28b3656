// The keyboard.

import { h } from "./dom.js";
import { route } from "./format.js";

const VIEWS = { i: "inbox", t: "tapes", s: "schedules", p: "processes", u: "usage" };
const HELP = [
  ["j k", "Next and previous request, tape or call"],
  ["a", "Allow the request that has the focus"],
  ["d", "Deny it: type a reason, then Enter"],
  ["/", "Search, or write to the turn"],
  ["n", "New turn"],
  ["g i", "Inbox; likewise t, s, p and u"],
  ["Esc", "Leave a field"],
  ["?", "This help"],
];

export const help = h(
  "dialog.card",
  { ariaLabel: "Keys", onclick: () => help.close() },
  h("h2", "Keys"),
  h(
    "dl.facts",
    HELP.map(([keys, effect]) =>
      h(
        "",
        h(
          "dt",
          keys.split(" ").map((key) => h("kbd", key)),
        ),
        h("dd", effect),
      ),
    ),
  ),
);

function move(step) {
  const items = [...document.querySelectorAll("main [data-item]")].filter((item) =>
    item.checkVisibility(),
  );
  const current = items.indexOf(document.activeElement.closest("[data-item]"));
  const firstInView = () => items.find((item) => item.getBoundingClientRect().top >= 0);
  const next = current < 0 ? firstInView() : items[current + step];
  next?.focus({ preventScroll: true });
  next?.scrollIntoView({ block: "nearest" });
}

let previous;

export function onKey(event) {
  const { key, target } = event;
  const going = previous === "g";
  previous = undefined;
  if (event.ctrlKey || event.metaKey || event.altKey || help.open) return;
  if (target.matches("input, textarea, select")) {
    if (key === "Escape")
      (target.closest("[data-item]") ?? document.querySelector("main"))?.focus({
        preventScroll: true,
      });
    return;
  }
  const control =
    /^[a-z]$/.test(key) &&
    !event.repeat &&
    target.closest("[data-item]")?.querySelector(`[data-key=${key}]`);
  if (going && Object.hasOwn(VIEWS, key)) location.hash = route(VIEWS[key]);
  else if (key === "g") previous = key;
  else if (key === "n") location.hash = route("new");
  else if (key === "j" || key === "k") move(key === "j" ? 1 : -1);
  else if (key === "/") document.querySelector("main :is([type=search], textarea)")?.focus();
  else if (key === "?") help.showModal();
  else if (control) control.matches("input") ? control.focus() : control.click();
  else return;
  event.preventDefault();
}
