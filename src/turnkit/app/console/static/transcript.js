// Draws turns: messages, and tool calls on a timeline.

import { fill, h, icon, refill, sync } from "./dom.js";
import { count, duration, tokensOf, when } from "./format.js";
import { callDetails } from "./requests.js";
import { exact, markdown, prose } from "./text.js";
import { badge, button, folded, tapeLink, toneOf } from "./widgets.js";

/** `tape` has `name`, `target` (an entry to point out), `whole(id)` and `nest(name, signal, over)`. */
export function showTurns(parent, turns, tape) {
  sync(parent, turns, () => {
    const [head, items, foot] = [h("header.meta"), h(".items"), h("footer")];
    function update(turn) {
      refill(
        head,
        [turn.agent, turn.began],
        () => turn.agent && [h("b", exact(turn.agent)), when(turn.began)],
      );
      showItems(items, turn.items, turn, tape);
      refill(foot, turn.ending, (row) => row && ending(row, turn));
    }
    return Object.assign(h("section.turn", head, items, foot), { update });
  });
}

function ending({ status, usage, error }, turn) {
  const tokens = tokensOf(usage);
  const facts = [turn.agent && duration(turn.length), tokens && `${count(tokens)} tokens`].filter(
    Boolean,
  );
  return [
    h(
      ".meta",
      badge(status),
      facts.map((fact) => h("span", fact)),
    ),
    error && h("p.problem", prose(error)),
  ];
}

function showItems(parent, items, turn, tape) {
  for (const item of items) if (item.call) item.turn = { length: turn.length, live: turn.live };
  sync(parent, items, (item) => {
    const node = item.call ? call(item, tape) : other(item, tape);
    if (item.ids.includes(tape.target)) Object.assign(node, { open: true }).classList.add("target");
    return node;
  });
}

const more = (row, tape) =>
  row?.cut &&
  (row.whole
    ? h("p.faint", "The rest is too long to show.")
    : button(".small", "Show all", () => tape.whole(row.id)));

function decisionText({ decision, by }) {
  const verb = { allow: "Allowed", deny: "Denied", answer: "Answered" }[decision.type];
  const detail = decision.reason ?? decision.rule ?? [decision.replies ?? []].flat().join("; ");
  return prose(`${verb} by ${by}${detail && `: ${detail}`}`);
}

function other(row, tape) {
  const note = (...children) => h(".note", children);
  const { event } = row;
  if (row.role === "user") {
    const files = row.files.length > 0 && h(".meta", "Attached: ", exact(row.files.join(", ")));
    return h(".prompt", h("p", prose(row.text)), files, more(row, tape));
  }
  if (row.body) {
    const thought =
      row.reasoning && folded("Reasoning", () => h("p.thought", prose(row.reasoning)));
    return h(".said", thought, markdown(row.body), more(row, tape));
  }
  if (row.request) {
    const asked = row.request.questions.map(({ text }) => h("p", "Asked: ", prose(text)));
    return note(asked, row.decided && h("p", decisionText(row.decided)));
  }
  if (row.action === "steer")
    return h(
      ".prompt.queued",
      h("p", prose(row.text)),
      h(".meta", "Waits for the model's next request"),
    );
  if (row.action) return note(`Someone asked to ${row.action} the turn.`);
  if (event?.steps)
    return h(
      "ul.plan",
      event.steps.map(({ text, status }) => h(`li.${status}`, { title: status }, prose(text))),
    );
  if (event) return note(prose(event.text ?? `Retry ${event.attempt}: ${event.reason}`));
  if (row.kind === "fork")
    return note(
      row.source === null ? "Imported up to here." : ["Forked from ", tapeLink(row.source)],
    );
  const summary =
    row.summary &&
    folded("Summary", () => h("", h("p.thought", prose(row.summary)), more(row, tape)));
  return note("Context restarts here: ", prose(row.name), summary);
}

function statusOf({ result, start, decided, turn }) {
  if (result) return result.status;
  if (start !== undefined) return turn.live ? "running" : "unfinished";
  return decided ? { allow: "allowed", deny: "denied" }[decided.decision.type] : "waiting";
}

function call(first, tape) {
  const [label, state, bar, took] = [h("span.grow"), h("span"), h("span.bar"), h("span.took")];
  const [body, items, nested] = [h(".stack"), h(".items"), h("")];
  const summary = h(
    "summary",
    { "data-item": "" },
    icon(first.call.kind),
    label,
    state,
    h("span.track", bar),
    took,
  );
  const node = h("details.call", { ontoggle: expand }, summary, h(".inside", items, nested, body));
  let item, following;
  node.open = first.call.kind === "delegate" && !first.result;

  function expand() {
    if (!node.open) return following?.abort();
    const { call, decided, result, source } = item;
    const delegates = call.kind === "delegate";
    const details = () => [
      callDetails(call),
      more(source, tape),
      decided && h("p.faint", decisionText(decided)),
      result?.output && h("pre.output", { tabIndex: 0 }, prose(result.output)),
      more(result, tape),
    ];
    refill(body, [source.id, source.whole, decided?.id, result?.id, result?.whole], () =>
      delegates ? folded("Task and result", () => h(".stack", details())) : details(),
    );
    showItems(items, item.items, item.turn, tape);
    if (delegates && item.child && following?.signal.aborted !== false) {
      following = new AbortController();
      fill(
        nested,
        tape.nest(`${tape.name}/${item.child}`, following.signal, () => item.result),
      );
    }
  }

  node.update = (latest) => {
    item = latest;
    const { call, turn, start, end = turn.length } = item;
    const status = statusOf(item);
    refill(label, [call.name, call.subject ?? ""], ([name, subject]) => [
      h("b", exact(name)),
      h("code", exact(subject.trim().replaceAll("\n", " ↵ "))),
    ]);
    refill(state, status, () => status !== "completed" && badge(status));
    const timed = start !== undefined;
    const percent = (ms) => `${(100 * ms) / (turn.length || 1)}%`;
    bar.className = `bar ${toneOf(status)}`;
    bar.hidden = !timed;
    if (timed)
      Object.assign(bar.style, {
        left: `min(${percent(start)}, 100% - 4px)`,
        width: percent(end - start),
      });
    refill(took, timed && duration(end - start), (text) => text);
    expand();
  };
  return node;
}
