// Small parts that several views share.

import { fill, h, icon, refill } from "./dom.js";
import { shortName, tapeRoute } from "./format.js";
import { exact, prose } from "./text.js";

/** Milliseconds for which a message stays, by its tone. */
const TOAST = { plain: 1500, bad: 8000 };
/** Milliseconds after the last key before a search is sent. */
const TYPING = 150;

export const toasts = h(".toasts", { role: "status" });

const sentence = (text) => prose(text[0].toUpperCase() + text.slice(1));

export function toast(text, tone = "plain") {
  const node = h(`.toast.${tone}`, sentence(text));
  fill(toasts, node);
  setTimeout(() => node.remove(), TOAST[tone]);
}

/** An event handler that runs once at a time, and reports its failure. */
export function attempt(work) {
  let busy = false;
  return async (event) => {
    event.preventDefault();
    if (busy) return;
    const control = event.currentTarget;
    control.ariaBusy = busy = true;
    try {
      await work(event);
    } catch (error) {
      toast(error.message, "bad");
    } finally {
      control.ariaBusy = busy = false;
    }
  };
}

export const button = (spec, label, work, properties = {}) =>
  h(`button${spec}`, { type: "button", onclick: attempt(work), ...properties }, label);

/** A button for what cannot be undone: it asks first. */
export const confirming = (label, question, work) =>
  button(".danger", label, () => confirm(question) && work());

/** A place for the error of a view's poll. Pass its `failed` to `poll`. */
export function problem() {
  const node = h("p.problem", { role: "alert" });
  const failed = (error) => refill(node, error?.message, (text) => text && sentence(text));
  return Object.assign(node, { failed });
}

const TONES = {
  busy: ["running", "starting", "restarting", "kept"],
  good: ["completed"],
  warn: ["waiting", "suspended", "interrupted"],
  bad: ["failed", "denied", "timed_out"],
};

export const toneOf = (status) =>
  Object.keys(TONES).find((tone) => TONES[tone].includes(status)) ?? "plain";
export const badge = (status) =>
  status && h(`span.badge.${toneOf(status)}`, status.replace("_", " "));
export const tapeLink = (name) => h("a", { href: tapeRoute(name) }, exact(shortName(name)));
export const heading = (title, ...tools) => h("header.top", h("h1", title), tools);
export const empty = (name, title, ...advice) =>
  h(".empty", icon(name), h("h2", title), h("p", advice));

export function searchBox(label, value, changed) {
  let timer;
  const oninput = () => {
    clearTimeout(timer);
    timer = setTimeout(() => box.isConnected && changed(box.value), TYPING);
  };
  const box = h("input", { type: "search", placeholder: label, ariaLabel: label, value, oninput });
  return box;
}

/** A `details` whose content is made when it is first opened. */
export function folded(label, content) {
  const node = h("details.folded", h("summary", label));
  node.addEventListener("toggle", () => node.append(content()), { once: true });
  return node;
}
