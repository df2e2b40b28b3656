// Turns a run of a tape's rows into what is shown: turns, each with its messages and calls.

/**
 * A call's request, decision, start and result become one item, with a subagent's items inside.
 * Times are on the turn's own clock, which stands still while the turn is parked.
 */
export function fold(rows, { running, now }) {
  const turns = [];
  const [calls, requests] = [new Map(), new Map()];
  let turn;

  function open(row) {
    turn = {
      key: row.turn ?? row.id,
      id: row.turn,
      began: row.time,
      idle: 0,
      length: 0,
      items: [],
    };
    if (turns.some((earlier) => earlier.key === turn.key)) turn.key = row.id;
    turns.push(turn);
    calls.clear();
  }

  function add(item, parent) {
    (calls.get(parent)?.items ?? turn.items).push(item);
    return item;
  }

  function callOf(row, call = row.call) {
    let item = calls.get(call.id);
    if (!item || item.result) {
      item = add({ key: row.id, kind: "call", ids: [], items: [] }, call.parent);
      calls.set(call.id, item);
    }
    item.ids.push(row.id);
    return Object.assign(item, { call, source: row });
  }

  for (const row of rows) {
    if (!turn || (row.turn && row.turn !== turn.id)) open(row);
    if (row.kind === "turn_started" && turn.ending) turn.idle += row.time - turn.ending.time;
    if (row.kind === "turn_started") Object.assign(turn, { ending: null, agent: row.agent });
    if (!turn.ending) turn.length = row.time - turn.began - turn.idle;
    const shown = { ...row, key: row.id, ids: [row.id] };

    if (row.kind === "call") {
      Object.assign(callOf(row), { start: turn.length, child: row.key });
    } else if (row.kind === "result") {
      const known = calls.get(row.call_id) ?? {
        call: { id: row.call_id, name: "An earlier call", kind: "other" },
      };
      const item = row.call || !known.ids ? callOf(row, row.call ?? known.call) : known;
      item.ids.push(row.id);
      Object.assign(item, { result: row, end: turn.length });
    } else if (row.kind === "request") {
      requests.set(row.request.id, row.request.call ? callOf(row, row.request.call) : add(shown));
    } else if (row.kind === "decision") {
      const item = requests.get(row.request_id);
      if (item) Object.assign(item, { decided: row }).ids.push(row.id);
    } else if (row.kind === "turn_ended") {
      turn.ending = row;
    } else if (row.event?.type === "plan_updated") {
      if (!row.event.parent) turn.items = turn.items.filter((item) => !item.event?.steps);
      add(shown, row.event.parent);
    } else if (row.role === "user" && !row.parent) {
      // Steering is on the tape twice: when it was sent, and when the model was given it.
      const sent = turn.items.findIndex(
        (item) => item.action === "steer" && item.text === row.text,
      );
      if (sent >= 0) turn.items.splice(sent, 1);
      add(shown);
    } else if (row.kind !== "turn_started") {
      add(shown, row.parent ?? row.event?.parent);
    }
  }
  if (turn && running && !turn.ending) {
    turn.live = true;
    turn.length = Math.max(turn.length, now - turn.began - turn.idle);
  }
  return turns;
}
