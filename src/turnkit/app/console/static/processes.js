// Managed processes, and those that turns kept.

import { h, refill } from "./dom.js";
import { when } from "./format.js";
import { listing } from "./listing.js";
import { act, poll } from "./server.js";
import { exact, prose } from "./text.js";
import { badge, button, confirming, tapeLink } from "./widgets.js";

export function processes(fields, signal) {
  return listing(signal, {
    title: "Processes",
    method: "processes",
    key: "id",
    row: (process) => row(process, signal),
    advice: "Servers and watchers that agents leave running are listed here.",
  });
}

function row({ id, name, state }, signal) {
  const about = h(".grow");
  const kept = state === "kept";
  const restart = !kept && button("", "Restart", () => act("restart_process", { id }));
  const stop = confirming("Stop", "Stop this process, and delete its log?", () =>
    act("stop_process", { id }),
  );
  const update = (process) => refill(about, process, describe);
  const line = h(
    ".row.wraps",
    { tabIndex: -1, "data-item": "", ariaLabel: name },
    about,
    h(".choices", restart, stop),
  );
  return Object.assign(h("", line, !kept && log(id, signal)), { update });
}

function describe({ name, state, command, cwd, pid, port, since, restarts, reason, tape }) {
  const facts = [
    cwd,
    pid && `pid ${pid}`,
    port && `port ${port}`,
    restarts && `restarts: ${restarts}`,
    reason,
  ];
  return [
    h(".title", exact(name), " ", badge(state)),
    h("code.exact", exact(command)),
    h(
      ".meta",
      facts.filter(Boolean).map((fact) => h("span", exact(fact))),
      when(since * 1000),
      tape && tapeLink(tape),
    ),
  ];
}

function log(id, signal) {
  const output = h("pre.output", { tabIndex: 0 });
  async function load(ask) {
    if (!node.open || !node.isConnected) return Infinity;
    const text = await ask("process_log", { id });
    const atEnd = output.scrollHeight - output.scrollTop - output.clientHeight < 8;
    refill(output, text, () => prose(text || "No output yet."));
    if (atEnd) output.scrollTop = output.scrollHeight;
  }
  const node = h(
    "details.folded.log",
    { ontoggle: poll(signal, load) },
    h("summary", "Log"),
    output,
  );
  return node;
}
