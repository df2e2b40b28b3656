// The card on which a person decides a request.

import { fill, h, icon, sync } from "./dom.js";
import { when } from "./format.js";
import { act, ask } from "./server.js";
import { diff, exact, hasUnseen, prose } from "./text.js";
import { attempt, button, folded, tapeLink, toast } from "./widgets.js";

/** Milliseconds for which Allow is off after cards have moved, lest the wrong one gets it. */
const SETTLE = 400;

const WISHES = {
  read: "read",
  search: "search",
  edit: "edit",
  shell: "run a command",
  fetch: "fetch a page",
};

/** All that a call would do. */
export function callDetails(call) {
  const block = (text) => text && h("pre.exact", exact(text));
  const effect = [
    call.command && h("pre.exact.command", exact(call.command)),
    block(call.url),
    !call.command && call.paths && h("pre.exact.paths", exact(call.paths)),
    call.diff && diff(call.diff),
  ];
  const plain = call.command || call.diff;
  return [
    effect,
    call.input && (plain ? folded("All arguments", () => block(call.input)) : block(call.input)),
  ];
}

export function showRequests(list, requests, options) {
  const focused = [...list.children].findIndex((card) => card.contains(document.activeElement));
  const items = requests.map((request) => ({ key: request.id, ...request }));
  const moved = sync(list, items, (request) => card(request, options));
  const refocus = focused >= 0 && !list.contains(document.activeElement);
  if (moved || refocus) {
    const mark = (list.settling = {});
    const hold = (held) => list.querySelectorAll(".allow").forEach((set) => (set.disabled = held));
    hold(true);
    setTimeout(() => list.settling === mark && hold(false), SETTLE);
  }
  if (refocus) {
    const next = list.children[focused] ?? list.lastElementChild;
    next?.focus({ preventScroll: true });
    if (next?.getBoundingClientRect().top < 0) next.scrollIntoView();
  }
}

function card(request, { withTape } = {}) {
  const { call } = request;
  const wish = call ? ["wants to ", WISHES[call.kind] ?? ["use ", exact(call.name)]] : "asks";
  const expiry = h("span.expiry");
  const body = h(".stack");
  const node = h(
    "article.card.request",
    { tabIndex: 0, "data-item": "" },
    h(
      "header",
      icon(call?.kind ?? "question"),
      h("h2", h("b", exact(request.agent ?? "An agent")), " ", wish),
      h(".meta", withTape && tapeLink(request.tape), when(request.time), expiry),
    ),
    body,
  );
  const show = (request) => fill(body, request.call ? approval(request, show) : questions(request));
  show(request);
  node.update = ({ expires }) =>
    expires && !expiry.firstChild && fill(expiry, "expires ", when(expires));
  return node;
}

async function decide(request, decision, said) {
  await act("decide", { id: request.id, decision });
  toast(said);
}

function approval(request, show) {
  const { call, rule } = request;
  const reason = h("input", {
    placeholder: "Reason for denying (optional)",
    ariaLabel: "Reason",
    "data-key": "d",
  });
  const deny = () =>
    decide(request, { type: "deny", reason: reason.value.trim() || undefined }, "Denied.");
  // A double click's second half would land on the card that has moved up.
  const allow = (rule) => (event) =>
    event.detail < 2 && decide(request, { type: "allow", rule }, "Allowed.");
  const whole = async () =>
    show({ ...(await ask("whole_request", { tape: request.tape, id: request.id })), whole: true });
  const choices = [
    button(".primary", "Allow", allow(), { "data-key": "a" }),
    rule &&
      button("", "Always", allow(rule), {
        title: "Allow it, and its rule for the rest of this tape",
      }),
  ];
  const tooLong = request.whole
    ? h("span.bad", "Too long to show, so it cannot be allowed here.")
    : button(".primary", "Show all to allow", whole, { "data-key": "a" });
  const fact = (name, text) => text && h("div", h("dt", name), h("dd", exact(text)));
  const unseen = [
    call.command,
    call.url,
    call.paths,
    call.diff?.replaceAll("\r\n", "\n"),
    call.input,
  ].some(hasUnseen);
  return [
    callDetails(call),
    unseen &&
      h(
        "p.caution",
        "This has hidden or direction-changing characters. Each is shown by its code.",
      ),
    h(
      "dl.facts",
      fact("Folder", call.cwd ?? request.cwd),
      fact("Why", request.reason),
      fact("Always", rule),
    ),
    h(
      "form.choices",
      { onsubmit: attempt(deny) },
      h("fieldset.allow", request.cut ? tooLong : choices),
      reason,
      h("button.danger", "Deny"),
    ),
  ];
}

function questions(request) {
  const sets = request.questions.map(({ text, options = [], multiple }, index) => {
    const type = multiple ? "checkbox" : "radio";
    const boxes = options.map((value) => h("input", { type, value, name: `question-${index}` }));
    const label = options.length ? "Or your own words" : "Your answer";
    const own = h("input", { placeholder: label, ariaLabel: label });
    if (!multiple) {
      own.oninput = () => boxes.forEach((box) => (box.checked = false));
      boxes.forEach((box) => (box.onchange = () => (own.value = "")));
    }
    const chosen = () => boxes.filter((box) => box.checked).map((box) => box.value);
    const reply = () => [...chosen(), own.value.trim()].filter(Boolean).join(", ");
    const labels = boxes.map((box) => h("label.option", box, h("span", prose(box.value))));
    return Object.assign(h("fieldset.stack", h("legend", prose(text)), labels, own), { reply });
  });
  function answer() {
    const replies = sets.map((set) => set.reply());
    if (!replies.every(Boolean)) throw new Error("answer each question, or decline");
    return decide(request, { type: "answer", replies }, "Answered.");
  }
  const decline = () =>
    decide(request, { type: "deny", reason: "The user declined to answer." }, "Declined.");
  const choices = h(".choices", h("button.primary", "Answer"), button("", "Decline", decline));
  return h("form.stack", { onsubmit: attempt(answer) }, sets, choices);
}
