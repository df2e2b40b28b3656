// Numbers, times and addresses.

import { h } from "./dom.js";

const compact = new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 1 });
const relative = new Intl.RelativeTimeFormat("en", { style: "narrow" });
const dated = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "short" });
const UNITS = { day: 86_400_000, hour: 3_600_000, minute: 60_000 };

export const count = (number) => compact.format(number);
export const tokensOf = (usage) => usage.input_tokens + usage.output_tokens;
export const dateTime = (time) => dated.format(new Date(time));

export function dollars(amount) {
  const digits = amount && amount < 0.1 ? 4 : 2;
  return `$${amount.toLocaleString("en", { minimumFractionDigits: digits, maximumFractionDigits: digits })}`;
}

/** As `turnkit usage` writes it: ~ for an estimate, and + where some tokens have no price. */
export function cost({ usage, estimated_cost, unpriced_tokens }) {
  if (usage.cost === null) return "no price";
  return `${estimated_cost ? "~" : ""}${dollars(usage.cost)}${unpriced_tokens ? "+" : ""}`;
}

export function duration(ms) {
  if (ms < 1000) return `${Math.max(Math.round(ms), 0)} ms`;
  if (ms < 60_000) return `${(ms / 1000).toFixed(1)} s`;
  const seconds = Math.round(ms / 1000);
  return `${Math.floor(seconds / 60)} m ${seconds % 60} s`;
}

function fromNow(time) {
  const ms = new Date(time) - Date.now();
  const [unit, size] = Object.entries(UNITS).find(([, size]) => Math.abs(ms) >= size) ?? [];
  if (unit) return relative.format(Math.round(ms / size), unit);
  return ms > 5000 ? "within a minute" : "just now";
}

export const when = (time) =>
  h("time", { dateTime: new Date(time).toISOString(), title: dateTime(time) }, fromNow(time));

export function refreshTimes() {
  for (const node of document.querySelectorAll("time")) node.textContent = fromNow(node.dateTime);
}

export const route = (view, fields = {}) =>
  `#/${view}?${new URLSearchParams(fields)}`.replace(/\?$/, "");
export const tapeRoute = (name, at) => route("tape", at ? { name, at } : { name });

/** Generated names begin with the time, so it is their ends that tell them apart. */
export const shortName = (name) => name.replace(/[0-9a-f]{19,}([0-9a-f]{6})\b/g, "…$1");
