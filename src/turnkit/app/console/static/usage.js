// Tokens and cost, by day and by agent.

import { h, refill } from "./dom.js";
import { cost, count, dollars, route, tokensOf } from "./format.js";
import { poll } from "./server.js";
import { exact } from "./text.js";
import { empty, heading, problem } from "./widgets.js";

/** Milliseconds between polls. */
const PAUSE = 10_000;
/** Agents that get a colour of their own. The rest share one. */
const COLOURS = 5;

const MEASURES = {
  cost: { of: (total) => total.usage.cost ?? 0, text: dollars },
  tokens: { of: (total) => tokensOf(total.usage), text: count },
};
const dayName = (day) =>
  new Date(`${day}T12:00`).toLocaleDateString(undefined, { month: "short", day: "numeric" });

export function usage({ days = "30", by = "cost" }, signal) {
  const [body, trouble] = [h(".stack.roomy", h("p.faint", "Adding up…")), problem()];
  const measure = by === "tokens" ? MEASURES.tokens : MEASURES.cost;
  async function load(ask) {
    refill(body, await ask("usage", { days: Number(days) }), (report) =>
      report.agents.length
        ? [figures(report.total), chart(report, measure), table(report.agents)]
        : empty("usage", "Nothing was used", `No model was asked in the last ${days} days.`),
    );
  }
  poll(signal, load, { pause: PAUSE, failed: trouble.failed });
  const tabs = (name, current, labels) =>
    h(
      ".tabs",
      Object.entries(labels).map(([value, label]) =>
        h(
          "a",
          { href: route("usage", { days, by, [name]: value }), ariaCurrent: value === current },
          label,
        ),
      ),
    );
  const choices = h(
    ".choices",
    tabs("by", by, { cost: "Cost", tokens: "Tokens" }),
    tabs("days", days, { 7: "7 days", 30: "30 days", 90: "90 days" }),
  );
  return [heading("Usage", choices), trouble, body];
}

function figures(total) {
  const { input_tokens, output_tokens, cache_read_tokens } = total.usage;
  const figure = (label, value) => h(".card", h(".faint", label), h("b", value));
  return h(
    ".figures",
    figure("Cost", cost(total)),
    figure("Tokens in", count(input_tokens)),
    figure("Tokens out", count(output_tokens)),
    figure("Read from cache", `${Math.round((100 * cache_read_tokens) / (input_tokens || 1))}%`),
  );
}

/** The least of 1, 2, 4, 6, 8 and 10 times a power of ten that is not below `value`. */
function ceiling(value) {
  const power = 10 ** Math.floor(Math.log10(value || 1));
  return [1, 2, 4, 6, 8, 10].map((step) => step * power).find((top) => top >= value);
}

const swatch = (index) => h(`span.series-${Math.min(index, COLOURS)}`);

function chart({ days, agents }, measure) {
  const columns = days.map((day) =>
    agents.map((agent) => (agent.days[day] ? measure.of(agent.days[day]) : 0)),
  );
  const sum = (values) => values.reduce((a, b) => a + b, 0);
  const top = ceiling(Math.max(...columns.map(sum)));
  const readout = h(".readout.meta", "Point at a day for its figures.");
  const bars = columns.map((values, index) => {
    const parts = values.flatMap((value, agent) =>
      value ? `${agents[agent].name} ${measure.text(value)}` : [],
    );
    const label = [`${dayName(days[index])}: ${measure.text(sum(values))}`, ...parts].join(" · ");
    const tell = () => refill(readout, label, () => h("span", exact(label)));
    const pieces = values.map((value, agent) => {
      const piece = swatch(agent);
      piece.style.height = `${(100 * value) / top}%`;
      return piece;
    });
    return h(
      ".column",
      {
        role: "img",
        ariaLabel: label,
        tabIndex: -1,
        "data-item": "",
        onpointerenter: tell,
        onfocus: tell,
      },
      pieces,
    );
  });
  const labels = (spec, texts) =>
    h(
      `${spec}.faint`,
      texts.map((text) => h("span", text)),
    );
  const dates = [days[0], days[days.length >> 1], days.at(-1)].map(dayName);
  return h(
    ".card.chart",
    readout,
    labels(".scale", [top, top / 2, 0].map(measure.text)),
    h(".columns", bars),
    labels(".dates", dates),
  );
}

function table(agents) {
  const head = h(
    "tr",
    ["Agent", "In", "Cached", "Out", "Cost"].map((name) => h("th", name)),
  );
  const rows = agents.map(({ name, total }, index) => {
    const { input_tokens, cache_read_tokens, output_tokens } = total.usage;
    const cells = [...[input_tokens, cache_read_tokens, output_tokens].map(count), cost(total)];
    return h(
      "tr",
      h("td", swatch(index), exact(name)),
      cells.map((cell) => h("td", cell)),
    );
  });
  const note = h(
    "p.faint",
    "~ is estimated from published prices. + leaves out tokens that have no known price.",
  );
  return [h(".card", h("table.totals", h("thead", head), h("tbody", rows))), note];
}
