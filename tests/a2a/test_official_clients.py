import asyncio
import json
import uuid
from pathlib import Path

import httpx
import pytest
from a2a.client import A2ACardResolver, ClientConfig, ClientFactory
from a2a.types import a2a_pb2 as pb
from a2a.utils.errors import TaskNotFoundError

TOOLS = Path(__file__).parents[2] / ".tools"


def request(text, task_id=""):
    message = pb.Message(message_id=uuid.uuid4().hex, task_id=task_id, role=pb.ROLE_USER)
    message.parts.add(text=text)
    return pb.SendMessageRequest(message=message)


@pytest.mark.parametrize(
    "interface", [("JSONRPC", "1.0"), ("HTTP+JSON", "1.0"), ("JSONRPC", "0.3")]
)
@pytest.mark.parametrize("streaming", [True, False])
async def test_the_python_client(ann, interface, streaming):
    async with httpx.AsyncClient(headers={"Authorization": "Bearer ann-token"}, timeout=60) as http:
        card = await A2ACardResolver(http, ann.origin).get_agent_card()
        for each in list(card.supported_interfaces):
            if (each.protocol_binding, each.protocol_version) != interface:
                card.supported_interfaces.remove(each)
        config = ClientConfig(
            streaming, httpx_client=http, supported_protocol_bindings=interface[:1]
        )
        client = ClientFactory(config).create(card)

        async def send(*arguments):
            updates = [update async for update in client.send_message(request(*arguments))]
            return await client.get_task(pb.GetTaskRequest(id=updates[0].task.id))

        asking = await send("use ask size")
        assert asking.status.state == pb.TASK_STATE_INPUT_REQUIRED
        assert (await send("large", asking.id)).artifacts[0].parts[0].text == "Got: large"
        cancel = pb.CancelTaskRequest(id=(await send("use ask size")).id)
        assert (await client.cancel_task(cancel)).status.state == pb.TASK_STATE_CANCELED
        with pytest.raises(TaskNotFoundError):
            await client.get_task(pb.GetTaskRequest(id="none"))


async def test_the_javascript_client(ann):
    script = Path(__file__).with_name("client.mjs")
    node = await asyncio.create_subprocess_exec(
        "node", script, TOOLS, ann.origin, stdout=asyncio.subprocess.PIPE
    )
    output, _ = await node.communicate()
    states = ["INPUT_REQUIRED", "AUTH_REQUIRED", "CANCELED", "CANCELED", "COMPLETED"]
    expected = ["Got: large", [f"TASK_STATE_{name}" for name in states]]
    assert [json.loads(line) for line in output.splitlines()] == [expected] * 2
