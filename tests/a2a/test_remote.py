import asyncio
import socket
from dataclasses import dataclass

import pytest
from a2a.server.agent_execution import AgentExecutor
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.routes import create_agent_card_routes, create_jsonrpc_routes, create_rest_routes
from a2a.server.tasks import InMemoryTaskStore, TaskUpdater
from a2a.types import a2a_pb2 as pb
from hypothesis import given, settings
from hypothesis import strategies as st
from starlette.applications import Starlette
from starlette.responses import JSONResponse, RedirectResponse, Response

import turnkit as tk
from tests.a2a.rig import listening, state
from tests.contract.rig import Handler
from turnkit.a2a import RemoteAgent, connection, direct
from turnkit.a2a.mirror import Mirror
from turnkit.testing import Fail, Output, Say, Use


@pytest.fixture
async def remote(rig, ann):
    async with RemoteAgent(ann.url, token="ann-token", store=rig.store + "-client") as remote:
        yield remote


async def deltas(turn):
    return "".join([event.text async for event in turn if isinstance(event, tk.TextDelta)])


async def test_a_tape_is_a_context_and_a_fork_is_briefed(rig, ann, remote):
    async with remote.stream("apples") as turn:
        assert await deltas(turn) == "Echo: apples"
    fork = await remote.tapes.fork(turn.tape)
    assert (await remote.run("pears", tape=turn.tape)).text == "Echo: pears"
    assert "Echo: apples" in rig.model.requests[-1].text
    await remote.run("plums", tape=fork)
    assert "Echo: apples" in rig.model.requests[-1].prompt
    assert "pears" not in rig.model.requests[-1].text


async def test_a_question_is_answered_now_or_later_or_not_at_all(rig, ann, remote):
    handler = Handler(answer=tk.Answer("a"))
    assert (await remote.run("use ask size,colour", interactions=handler)).text == "Got: a+a"
    assert handler.requests[1].questions[0].options == ("a", "b")
    assert "did not answer" in (await remote.run("use ask size")).text

    waiting = await remote.run("use ask size", interactions=tk.Defer())
    await remote.tapes.decide(waiting.pending[0].id, tk.Answer("b"), by="me")
    async with RemoteAgent(ann.url, token="ann-token", store=rig.store + "-client") as another:
        assert (await another.resume(waiting.tape)).text == "Got: b"


async def test_an_approval_on_the_other_side_is_waited_for(ann, remote):
    async def approve(event):
        if isinstance(event, tk.Notice):
            [request] = (await ann.as_("ops").rest("GET", "/approvals"))[1]["approvals"]
            await ann.as_("ops").rest("POST", f"/approvals/{request['id']}", {"allow": True})

    assert (await remote.run("use refund 7", sink=approve)).text == "Got: refunded"


async def begun(rig, turn):
    """Once text has come, the task's id has too."""
    async for event in turn.events():
        if isinstance(event, tk.TextDelta):
            return await rig.entered["x"].wait()
    raise AssertionError("the turn said nothing")


async def test_cancelling_a_running_or_a_waiting_turn_cancels_its_task(rig, ann, remote):
    waiting = await remote.run("use ask size", interactions=tk.Defer())
    await (await remote.attach(waiting.turn_id)).cancel()
    rig.model.play(["Wait.", Use("hold", word="x")])
    await begun(rig, turn := await remote.start("Go."))
    await turn.cancel()
    with pytest.raises(tk.TurnCancelled):
        await turn.result()
    assert [state(task) for task in (await ann.call("ListTasks"))["tasks"]] == ["CANCELED"] * 2


async def test_steering_is_sent_when_the_task_has_completed(rig, remote):
    rig.model.play(["Wait.", Use("hold", word="x")], "First.", "Second.")
    await begun(rig, turn := await remote.start("Go."))
    await turn.steer("And more.")
    rig.go["x"].set()
    assert (await turn.result()).text == "Second."
    assert (rig.model.requests[-1].prompt, "First." in rig.model.requests[-1].text) == (
        "And more.",
        True,
    )


async def test_a_turn_outlives_a_restart_of_either_side_with_one_message(rig):
    rig.model.play(["Wait.", Use("hold", word="x")], Say("Done now.", 2))
    async with rig.serving() as ann:
        remote = RemoteAgent(ann.origin, token="ann-token")
        await begun(rig, turn := await remote.start("Go."))
        await remote.stop_turns(resumable=True)
        resumed = asyncio.create_task(remote.resume(turn.tape))
        await ann.call("ListTasks")
    rig.go["x"].set()
    async with rig.serving(port=int(ann.origin.rpartition(":")[2])) as ann:
        assert (await resumed).text == "Done now."
        assert (await ann.call("ListTasks"))["totalSize"] == 1


@dataclass
class Order:
    number: int


async def test_files_and_typed_output_cross_in_both_directions(rig, remote):
    result = await remote.run(["use report x", tk.Image(b"\x89PNG")])
    assert rig.model.requests[0].images == 1
    file, data = await remote.parts(result)
    assert (file.filename, file.raw, data.data) == ("report.csv", b"a,b\n", {"rows": 1})

    rig.model.play("Seven.", Output({"number": 7}), Output({"number": 8}))
    assert (await remote.run("Go.", output=Order)).output == Order(7)
    async with RemoteAgent((await rig.serve(output=Order)).url, token="ann-token") as typed:
        assert (await typed.run("Go.", output=Order)).output == Order(8)


async def test_half_a_character_is_replaced(remote):
    assert (await remote.run("a\udc80b")).text == "Echo: a\ufffdb"


async def test_failures_say_what_to_do(rig, ann, remote, monkeypatch):
    with pytest.raises(tk.NotLoggedIn, match="check its token") as refused:
        await RemoteAgent(ann.url, token="wrong").run("Go.")
    assert not refused.value.delivered
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        with pytest.raises(tk.ModelError, match="cannot be reached"):
            await RemoteAgent(f"http://127.0.0.1:{silent.getsockname()[1]}").run("Go.")
    full = await rig.serve(rig.agent(store=None), max_tasks_per_caller=1)
    await full.start("use ask size")
    with pytest.raises(tk.RateLimited) as limited:
        await RemoteAgent(full.url, token="ann-token").run("Go.")
    assert limited.value.retry_after == 1
    await full.reaches((await full.call("ListTasks"))["tasks"][0], "INPUT_REQUIRED")
    rig.model.play(Fail(400, "No."), "x" * 10_000)
    with pytest.raises(tk.ModelError, match=r"failed: .*model_error"):
        await remote.run("Go.")
    monkeypatch.setattr(connection, "MAX_REPLY_BYTES", 5_000)
    with pytest.raises(tk.ProtocolError, match="5,000 bytes"):
        await remote.run("Go.")


@pytest.mark.parametrize("host", ["localhost", "127.0.0.1"])
async def test_the_token_goes_to_no_other_origin(host):
    reached = []

    async def elsewhere(scope, receive, send):
        if scope["type"] == "http":
            reached.append(dict(scope["headers"]).get(b"authorization"))
            await JSONResponse({})(scope, receive, send)

    async def signpost(scope, receive, send):
        if scope["type"] == "http":
            url = other.replace("127.0.0.1", host)
            interface = {"url": url, "protocolBinding": "JSONRPC", "protocolVersion": "1.0"}
            card = JSONResponse({"supportedInterfaces": [interface]})
            await (card if scope["method"] == "GET" else RedirectResponse(url))(
                scope, receive, send
            )

    async with listening(elsewhere) as other, listening(signpost) as origin:
        with pytest.raises(tk.TurnError, match=r"not be sent the token|HTTP 307"):
            await RemoteAgent(origin, token="sesame").run("Go.")
    assert reached == []


class Executor(AgentExecutor):
    def __init__(self):
        self.received, self.go = [], asyncio.Event()

    async def execute(self, context, queue):
        self.received.append(text := context.get_user_input())
        if text == "brief":
            reply = pb.Message(message_id="m", role=pb.ROLE_AGENT, parts=[pb.Part(text="Briefly.")])
            return await queue.enqueue_event(reply)
        task = context.current_task or pb.Task(id=context.task_id, context_id=context.context_id)
        updater = TaskUpdater(queue, task.id, task.context_id)
        if not context.current_task:
            task.status.state = pb.TASK_STATE_SUBMITTED
            await queue.enqueue_event(task)
        if text == "ask":
            return await updater.requires_input(updater.new_agent_message([pb.Part(text="Which?")]))
        await updater.start_work()
        await updater.add_artifact([pb.Part(text="You said ")], "a")
        await self.go.wait()
        await updater.add_artifact([pb.Part(text=text)], "a", append=True, last_chunk=True)
        return await updater.complete()

    async def cancel(self, context, queue):
        raise NotImplementedError


async def sdk_server(rig, binding, version, streaming, wrap=lambda app: app):
    app, executor = Starlette(), Executor()
    url = await rig.enter_async_context(listening(wrap(app)))
    card = pb.AgentCard(name="sdk", capabilities=pb.AgentCapabilities(streaming=streaming))
    card.supported_interfaces.add(
        url=f"{url}/a", protocol_binding=binding, protocol_version=version
    )
    handler = DefaultRequestHandler(executor, InMemoryTaskStore(), card)
    rig.push_async_callback(handler.aclose)
    app.routes.extend(create_agent_card_routes(card))
    app.routes.extend(create_jsonrpc_routes(handler, "/a", enable_v0_3_compat=True))
    app.routes.extend(create_rest_routes(handler, path_prefix="/a"))
    return RemoteAgent(f"{url}/some/path"), executor


@pytest.mark.parametrize(
    "interface", [("JSONRPC", "1.0"), ("HTTP+JSON", "1.0"), ("JSONRPC", "0.3")]
)
@pytest.mark.parametrize("streaming", [True, False])
async def test_a_server_built_on_the_sdk(rig, interface, streaming):
    remote, executor = await sdk_server(rig, *interface, streaming)
    executor.go.set()
    async with remote.stream("ask", interactions=Handler(answer=tk.Answer("this"))) as turn:
        assert await deltas(turn) == (await turn.result()).text == "You said this"
    assert (await remote.run("brief")).text == "Briefly."
    assert executor.received == ["ask", "this", "brief"]


async def test_a_broken_stream_is_opened_again_without_repeating_message_or_text(rig):
    broken = []

    def breaking(app):
        async def wrapped(scope, receive, send):
            async def fragile(event):
                await send(event)
                if b"You said" in event.get("body", b"") and event.get("more_body"):
                    broken.append(True)
                    if len(broken) < 3:
                        raise ConnectionError
                    executor.go.set()

            await app(scope, receive, fragile)

        return wrapped

    remote, executor = await sdk_server(rig, "JSONRPC", "1.0", True, breaking)
    async with remote.stream("hello") as turn:
        assert await deltas(turn) == (await turn.result()).text == "You said hello"
    assert (executor.received, len(broken) >= 3) == (["hello"], True)


@settings(derandomize=True, max_examples=100, deadline=None)
@given(
    st.text("ab", min_size=1, max_size=12),
    st.lists(st.tuples(st.integers(0, 12), st.integers(1, 5))),
)
def test_text_is_shown_once_however_its_streams_are_cut(text, streams):
    mirror, shown = Mirror(), ""
    for end, size in [*streams, (len(text), 3)]:
        for start in range(0, end, size):
            update = pb.StreamResponse(artifact_update={"task_id": "t", "append": start > 0})
            update.artifact_update.artifact.parts.add(text=text[:end][start : start + size])
            shown += mirror.apply(update)
    assert shown == mirror.text == text


async def test_an_id_runs_once_from_clients_that_share_no_store(rig, ann):
    for _ in range(2):
        async with RemoteAgent(ann.url, token="ann-token") as remote:
            assert (await remote.run("apples", id="order-1")).text == "Echo: apples"
    assert len(rig.model.requests) == 1


async def test_turns_share_a_connection_until_it_has_been_idle(rig, monkeypatch):
    ports = []

    def noting(app):
        async def wrapped(scope, receive, send):
            if scope.get("method") == "POST":
                ports.append(scope["client"][1])
            await app(scope, receive, send)

        return wrapped

    monkeypatch.setattr(direct, "LINGER", 60)
    for keep_alive, connections in ((60, 1), (0, 3)):
        monkeypatch.setattr(direct, "KEEP_ALIVE", keep_alive)
        remote, _ = await sdk_server(rig, "JSONRPC", "1.0", True, noting)
        async with remote:
            for _ in range(3):
                await remote.run("brief")
        assert len(set(ports[-3:])) == connections


STREAM = {"content-type": "text/event-stream"}


@pytest.mark.parametrize(
    ("response", "error", "text", "retryable"),
    [
        (Response("<html>"), tk.ProtocolError, "not A2A", False),
        (Response("[" * 100_000), tk.ProtocolError, "not A2A", False),
        (JSONResponse({"result": {"task": 7}}), tk.ProtocolError, "not A2A", False),
        (Response("x", headers={"content-encoding": "gzip"}), tk.ProtocolError, "compress", False),
        (Response(status_code=404), tk.ModelError, "HTTP 404", False),
        (Response("<html>", 502), tk.ModelError, "HTTP 502", True),
        (
            JSONResponse({"error": {"code": -32602, "message": "No"}}, 400),
            tk.ModelError,
            "No",
            False,
        ),
        (JSONResponse({"error": {"code": -32603, "message": "Oh"}}), tk.ModelError, "Oh", True),
        (Response("event: error\ndata: gone\n\n", headers=STREAM), tk.ModelError, "gone", True),
    ],
)
async def test_a_bad_reply_is_an_error_of_ours(rig, response, error, text, retryable):
    def answering(app):
        async def wrapped(scope, receive, send):
            await (response if scope.get("method") == "POST" else app)(scope, receive, send)

        return wrapped

    remote, _ = await sdk_server(rig, "JSONRPC", "1.0", True, answering)
    with pytest.raises(error, match=text) as raised:
        await remote.run("Go.")
    assert raised.value.retryable == retryable
