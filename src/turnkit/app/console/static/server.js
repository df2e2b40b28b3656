// Talks to the server.

/** Milliseconds after which a poll is given up, as on a connection that died silently. */
const POLL_TIMEOUT = 30_000;
/** Milliseconds between tries while the server cannot be reached. */
const RETRY = 1000;

/** Sends `online`, `offline`, `refused` and `changed`. */
export const news = new EventTarget();
const tell = (name) => news.dispatchEvent(new Event(name));

async function post(method, body, signal) {
  const headers = { "Turnkit-Key": localStorage.getItem("key") ?? "" };
  // Under the page's own referrer policy, some browsers would send `Origin: null`.
  const options = { method: "POST", headers, body, signal, referrerPolicy: "same-origin" };
  let response, answer;
  try {
    response = await fetch(`console/api/${method}`, options);
    answer = await response.json();
  } catch (cause) {
    if (cause.name !== "AbortError") tell("offline");
    throw Object.assign(new Error("the server cannot be reached", { cause }), { offline: true });
  }
  tell("online");
  if (response.status === 401 && method !== "sign_in") tell("refused");
  if (!response.ok) throw Object.assign(new Error(answer.error), { status: response.status });
  return answer;
}

export const ask = (method, fields = {}, signal) => post(method, JSON.stringify(fields), signal);

/** A call that changes something. All polls then look again at once. */
export async function act(method, fields) {
  try {
    return await ask(method, fields);
  } finally {
    tell("changed");
  }
}

export async function signIn(token) {
  localStorage.setItem("key", (await post("sign_in", token)).key);
}

export async function signOut() {
  await ask("sign_out");
  localStorage.removeItem("key");
  tell("refused");
}

/**
 * Run `step(ask)` again and again until `signal` aborts: `pause` milliseconds apart, or as many as
 * it returns. A hidden tab rests unless `always`. Gives a function that starts a round afresh.
 */
export function poll(signal, step, { pause = 1000, always = false, failed } = {}) {
  let round, timer;
  async function again() {
    round?.abort();
    clearTimeout(timer);
    if (signal.aborted || (document.hidden && !always)) return;
    const mine = (round = new AbortController());
    const until = AbortSignal.any([signal, mine.signal, AbortSignal.timeout(POLL_TIMEOUT)]);
    let wait = RETRY;
    try {
      wait = (await step((method, fields) => ask(method, fields, until))) ?? pause;
      failed?.(null);
    } catch (error) {
      if (error.status) failed?.(error);
      else if (!error.offline) reportError(error);
    }
    if (!mine.signal.aborted && wait < Infinity) timer = setTimeout(again, wait);
  }
  news.addEventListener("changed", again, { signal });
  document.addEventListener("visibilitychange", again, { signal });
  queueMicrotask(again);
  return again;
}
