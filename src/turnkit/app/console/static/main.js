// Signing in, the frame around the views, and which view the address names.

import { newTurn } from "./composer.js";
import { fill, h, icon, refill } from "./dom.js";
import { count, refreshTimes, route } from "./format.js";
import { inbox } from "./inbox.js";
import { help, onKey } from "./keys.js";
import { processes } from "./processes.js";
import { schedules } from "./schedules.js";
import { news, poll, signIn, signOut } from "./server.js";
import { tape } from "./tape.js";
import { tapes } from "./tapes.js";
import { usage } from "./usage.js";
import { attempt, button, toast, toasts } from "./widgets.js";

/** Milliseconds between updates of "5m ago". */
const CLOCK = 20_000;

const VIEWS = { inbox, tapes, tape, schedules, processes, usage, new: newTurn };
const TABS = {
  inbox: "Inbox",
  tapes: "Tapes",
  schedules: "Schedules",
  processes: "Processes",
  usage: "Usage",
  new: "New turn",
};

const main = h("main", { tabIndex: -1 });
const waiting = h("span.count");
const offline = h(
  ".offline",
  { role: "alert", hidden: true },
  "The server cannot be reached. Trying again…",
);
const brand = () => h(".brand", icon("logo"), "turnkit");
const links = Object.entries(TABS).map(([name, label]) =>
  h(
    `a.to-${name}`,
    { href: route(name) },
    icon(name),
    h("span", label),
    name === "inbox" && waiting,
  ),
);
const nav = h(
  "nav",
  brand(),
  links,
  h(
    "footer",
    button(".quiet", "Keys", () => help.showModal()),
    button(".quiet", "Sign out", signOut),
  ),
);

let session, view, agents;

function frame(...parts) {
  session?.abort();
  view?.abort();
  [session, agents] = [new AbortController(), undefined];
  fill(document.body, offline, parts, toasts);
}

function show() {
  view?.abort();
  view = new AbortController();
  const [, given, query] = location.hash.match(/^#\/(\w+)\??(.*)/) ?? [];
  const name = Object.hasOwn(VIEWS, given) ? given : "inbox";
  for (const link of links)
    link.ariaCurrent = link.matches(`.to-${name === "tape" ? "tapes" : name}`) && "page";
  fill(main, VIEWS[name](Object.fromEntries(new URLSearchParams(query)), view.signal, agents));
  scrollTo(0, 0);
  (main.querySelector("[autofocus]") ?? main).focus({ preventScroll: true });
}

function enter() {
  frame();
  async function load(ask) {
    const overview = await ask("overview");
    refill(waiting, overview.waiting, (number) => number > 0 && count(number));
    document.title = overview.waiting ? `(${count(overview.waiting)}) turnkit` : "turnkit";
    if (JSON.stringify(overview.agents) === JSON.stringify(agents)) return;
    agents = overview.agents;
    document.body.prepend(nav, main, help);
    show();
  }
  poll(session.signal, load, {
    always: true,
    failed: (error) => error && error.status !== 401 && toast(error.message, "bad"),
  });
  addEventListener("keydown", onKey, { signal: session.signal });
}

function askForToken() {
  const token = h("input", {
    type: "password",
    ariaLabel: "Token",
    placeholder: "Token",
    required: true,
  });
  async function onsubmit() {
    await signIn(tokenIn(token.value.trim()) ?? token.value.trim());
    enter();
  }
  const advice = h(
    "p",
    "Open the link that ",
    h("code", "turnkit serve"),
    " printed, or paste it or its token here.",
  );
  frame(
    h(
      "form.card.stack.roomy.sign-in",
      { onsubmit: attempt(onsubmit) },
      brand(),
      advice,
      token,
      h("button.primary", "Sign in"),
    ),
  );
  document.title = "turnkit";
  token.focus();
}

const tokenIn = (address) => new URLSearchParams(address.split("#")[1]).get("token");

async function arrive() {
  const token = tokenIn(location.href);
  if (token !== null) {
    history.replaceState(null, "", location.pathname);
    await signIn(token).catch((error) => toast(error.message, "bad"));
  } else if (session) {
    return agents && show();
  }
  if (localStorage.getItem("key")) enter();
  else askForToken();
}

news.addEventListener("online", () => (offline.hidden = true));
news.addEventListener("offline", () => (offline.hidden = false));
news.addEventListener("refused", askForToken);
addEventListener("hashchange", arrive);
setInterval(refreshTimes, CLOCK);
arrive();
