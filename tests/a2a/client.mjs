// The official JavaScript client. Arguments: the folder that it is installed in, and an origin.
import { randomUUID } from "node:crypto";
import { createRequire } from "node:module";

const [tools, origin] = process.argv.slice(2);
const require = createRequire(`${tools}/`);
const { SendMessageRequest, ListTasksRequest, TaskState } = require("@a2a-js/sdk");
const { ClientFactory, JsonRpcTransportFactory, RestTransportFactory } = require("@a2a-js/sdk/client");

const options = { serviceParameters: { Authorization: "Bearer ann-token" } };
const request = (text, taskId) =>
  SendMessageRequest.fromJSON({
    message: { messageId: randomUUID(), taskId, role: "ROLE_USER", parts: [{ text }] },
  });

for (const Transport of [JsonRpcTransportFactory, RestTransportFactory]) {
  const client = await new ClientFactory({ transports: [new Transport()] }).createFromUrl(origin);
  const updates = [];
  for await (const { payload } of client.sendMessageStream(request("use ask size"), options)) {
    updates.push(payload.value);
  }
  const { id } = updates[0];
  await client.sendMessage(request("large", id), options);
  const done = await client.getTask({ id }, options);
  const waiting = await client.sendMessage(request("use refund 7"), options);
  const cancelled = await client.cancelTask({ id: waiting.id }, options);
  const listed = await client.listTasks(ListTasksRequest.fromJSON({ pageSize: 2 }), options);
  console.log(
    JSON.stringify([
      done.artifacts[0].parts[0].content.value,
      [updates.at(-1), waiting, cancelled, ...listed.tasks].map((t) => TaskState[t.status.state]),
    ]),
  );
}
