// A view that is one short list, kept current.

import { h, refill, sync } from "./dom.js";
import { poll } from "./server.js";
import { empty, heading, problem } from "./widgets.js";

/** Shows what the server's `method` gives, told apart by the field `key`. */
export function listing(signal, { title, method, key, row, advice }) {
  const [list, below, trouble] = [h(".card.rows"), h(""), problem()];
  async function load(ask) {
    const items = (await ask(method)).map((item) => ({ key: item[key], ...item }));
    sync(list, items, row);
    refill(below, items.length, (any) => !any && empty(method, `No ${method}`, advice));
  }
  poll(signal, load, { failed: trouble.failed });
  return [heading(title), trouble, list, below];
}
