// The box in which a prompt is typed.

import { h } from "./dom.js";
import { tapeRoute } from "./format.js";
import { act } from "./server.js";
import { prose } from "./text.js";
import { attempt, empty, heading } from "./widgets.js";

/** A form whose text outlives a reload, and is cleared only once `send` has taken it. */
export function composer(draft, send, ...tools) {
  const key = `draft ${draft}`;
  const save = () =>
    text.value ? sessionStorage.setItem(key, text.value) : sessionStorage.removeItem(key);
  const text = h("textarea", {
    ariaLabel: "Prompt",
    value: sessionStorage.getItem(key) ?? "",
    rows: 1,
    oninput: save,
  });
  const submit = h("button.primary", "Start");
  async function onsubmit() {
    const sent = text.value;
    if (!sent.trim()) return;
    await send(sent);
    if (text.value.startsWith(sent)) text.value = text.value.slice(sent.length);
    save();
  }
  const form = h(
    "form.composer",
    { onsubmit: attempt(onsubmit) },
    text,
    h(".choices", tools, submit),
  );
  text.onkeydown = (event) => {
    // A phone's keyboard has no Shift to tell a new line from sending.
    if (
      event.key !== "Enter" ||
      event.shiftKey ||
      event.isComposing ||
      matchMedia("(pointer: coarse)").matches
    )
      return;
    event.preventDefault();
    form.requestSubmit();
  };
  return Object.assign(form, { text, submit });
}

export function newTurn(fields, signal, agents) {
  if (!agents.length)
    return [heading("New turn"), empty("new", "No agents", "Add one to the server's config.")];
  const last = agents.find(({ name }) => name === localStorage.getItem("agent")) ?? agents[0];
  const choices = agents.map(({ name, about }) => {
    const radio = h("input", {
      type: "radio",
      name: "agent",
      value: name,
      checked: name === last.name,
    });
    return h("label.option", radio, h("span", h("b", name), h(".faint", prose(about))));
  });
  const picker = h("fieldset.agents", { ariaLabel: "Agent" }, choices);
  const name = h("input", { placeholder: "Tape (optional)", ariaLabel: "Tape" });
  async function start(prompt) {
    const agent = picker.querySelector(":checked").value;
    const { tape } = await act("start", { agent, prompt, tape: name.value.trim() || null });
    localStorage.setItem("agent", agent);
    location.hash = tapeRoute(tape);
  }
  const form = composer("", start, name);
  Object.assign(form.text, { placeholder: "What should it do?", autofocus: true });
  form.classList.add("tall");
  return [heading("New turn"), h(".stack.roomy", picker, form)];
}
