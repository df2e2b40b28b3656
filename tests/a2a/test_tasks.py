import asyncio
import base64
import json
from dataclasses import dataclass

import pytest

import turnkit as tk
from tests.a2a.rig import Refused, answer, message, reply, state
from turnkit.a2a import retention
from turnkit.a2a.register import Register
from turnkit.tape.records import TaskClosed
from turnkit.testing import Fail, Output, Say, Use


def streamed(updates):
    text = ""
    for chunk in (each["artifactUpdate"] for each in updates if "artifactUpdate" in each):
        text = (text if chunk.get("append") else "") + chunk["artifact"]["parts"][0]["text"]
    return text


async def test_a_message_is_one_turn_on_a_tape_of_its_own(rig):
    ann = await rig.serve(agent := rig.agent())
    first, second = await ann.send("apples"), await ann.send("pears")
    assert (state(first), answer(first)) == ("COMPLETED", "Echo: apples")
    assert await ann.call("GetTask", id=first["id"]) == first
    assert await ann.rest("GET", f"/tasks/{first['id']}") == (200, first)
    assert "apples" not in rig.model.requests[-1].text
    names = {tape.name for tape in await agent.tapes.list()}
    assert names == {f"a2a_{first['id']}", f"a2a_{second['id']}"}


async def test_a_retry_is_one_turn_on_any_replica(rig):
    replicas = [await rig.serve(), await rig.serve()]
    tasks = await asyncio.gather(*(each.send("once", messageId="m") for each in replicas * 3))
    assert len({task["id"] for task in tasks}) == len(rig.model.requests) == 1
    assert {answer(task) for task in tasks} == {"Echo: once"}
    assert answer(await replicas[0].send("other", messageId="m")) == "Echo: other"
    assert (await replicas[0].as_("bob").send("once", messageId="m"))["id"] != tasks[0]["id"]


async def test_a_context_continues_from_its_last_task_even_past_a_cancelled_one(rig, ann):
    first = await ann.start("use hold first")
    context = first["contextId"]
    dropped = await ann.start("never mind", contextId=context)
    third = await ann.start("third", contextId=context)
    assert state(dropped) == state(third) == "SUBMITTED"
    assert state(await ann.call("CancelTask", id=dropped["id"])) == "CANCELED"
    rig.go["first"].set()
    await ann.reaches(third, "COMPLETED")
    await ann.send("fourth", contextId=context)
    shown = rig.model.requests[-1].text
    assert all(text in shown for text in ("Got: released", "Echo: third"))
    assert "never mind" not in shown


async def test_a_fixed_tape_takes_tasks_in_order_and_waits_for_a_reply(rig):
    ann = await rig.serve(agent := rig.agent(), tape_mode="fixed", tape_name="shared")
    asking = await ann.send("use ask size")
    queued = [await ann.as_("bob").start(f"job{n}") for n in range(5)]
    assert {state(task) for task in queued} == {"SUBMITTED"}
    await ann.send("large", taskId=asking["id"])
    await ann.as_("bob").reaches(queued[-1], "COMPLETED")
    assert [each.prompt for each in rig.model.requests[2:]] == [f"job{n}" for n in range(5)]
    assert answer(await ann.call("GetTask", id=asking["id"])) == "Got: large"
    assert [tape.name for tape in await agent.tapes.list()] == ["shared"]


async def test_a_task_queues_behind_a_turn_that_came_from_elsewhere(rig):
    ann = await rig.serve(agent := rig.agent(), tape_mode="fixed", tape_name="shared")
    await agent.start("use hold x", tape="shared")
    dropped, kept = await ann.start("dropped"), await ann.start("kept")
    assert state(dropped) == "SUBMITTED"
    assert state(await ann.call("CancelTask", id=dropped["id"])) == "CANCELED"
    stream = ann.stream("SubscribeToTask", id=kept["id"])
    await anext(stream)
    rig.go["x"].set()
    assert streamed([update async for update in stream]) == "Echo: kept"
    assert state(await ann.call("GetTask", id=dropped["id"])) == "CANCELED"
    assert "dropped" not in rig.model.requests[-1].text


async def test_a_stream_has_the_text_as_it_comes_and_no_tool_data(rig, ann):
    rig.model.play(["Looking.", Use("hold", word="sesame")], Say("It is done.", 3, 0.01))
    updates = []
    async for update in ann.stream("SendStreamingMessage", message=message("Go.")):
        updates.append(update)
        if streamed(updates) == "Looking.":
            rig.go["sesame"].set()
    assert state(updates[0]["task"]) == "WORKING"
    assert streamed(updates) == "It is done."
    assert updates[-2]["artifactUpdate"]["lastChunk"]
    assert streamed(updates[-2:]) == "It is done."
    assert state(updates[-1]["statusUpdate"]) == "COMPLETED"
    shown = json.dumps([updates, await ann.call("GetTask", id=updates[0]["task"]["id"])])
    assert "sesame" not in shown
    assert "released" not in shown


async def test_a_task_outlives_its_stream(rig, ann):
    stream = ann.stream("SendStreamingMessage", message=message("use hold x"))
    id = (await anext(stream))["task"]["id"]
    await stream.aclose()
    again = ann.stream("SubscribeToTask", id=id)
    assert state((await anext(again))["task"]) == "WORKING"
    rig.go["x"].set()
    assert streamed([update async for update in again]) == "Got: released"
    with pytest.raises(Refused, match="-32004"):
        await anext(ann.stream("SubscribeToTask", id=id))


async def test_a_stalled_subscriber_holds_up_nobody(rig, ann):
    text = "x" * 12_000_000  # More than the sockets between the two can hold.
    rig.model.play(Use("hold", word="x"), Say(text, 100_000))
    task = await ann.start("Go.")
    async with ann.post("SubscribeToTask", {"id": task["id"]}):
        rig.go["x"].set()
        assert answer(await ann.reaches(task, "COMPLETED")) == text


@pytest.mark.parametrize("store", [{}, {"store": None}], ids=["sqlite", "memory"])
async def test_questions_take_replies_and_a_repeated_reply_answers_nothing_new(rig, store):
    ann = await rig.serve(rig.agent(**store))
    task = await ann.send("use ask size,colour")
    assert state(task) == "INPUT_REQUIRED"
    assert task["status"]["message"]["parts"][0]["text"] == "Which size? (a / b)"
    for _ in range(2):
        task = await ann.send("large", taskId=task["id"], messageId="reply")
        assert task["status"]["message"]["parts"][0]["text"] == "Which colour? (a / b)"
    with pytest.raises(Refused, match="-32602"):
        await ann.send("red", taskId=task["id"], contextId="another")
    task = await ann.send("red", taskId=task["id"])
    assert answer(task) == "Got: large+red"
    assert [each["role"] for each in task["history"]] == [
        *["ROLE_USER", "ROLE_AGENT"] * 2,
        "ROLE_USER",
    ]
    last = await ann.call("GetTask", id=task["id"], historyLength=1)
    assert [each["parts"] for each in last["history"]] == [[{"text": "red"}]]
    with pytest.raises(Refused, match="-32004"):
        await ann.send("more", taskId=task["id"])


async def test_an_expired_approval_is_denied_and_the_task_goes_on(rig):
    ann = await rig.serve(expires_in=0.2)
    task = await ann.reaches(await ann.start("use refund 7"), "COMPLETED")
    assert "expired" in answer(task)
    assert rig.refunds == []


async def test_cancelling_stops_the_work_or_the_wait(rig, ann):
    running, waiting = await ann.start("use hold x"), await ann.send("use refund 7")
    await rig.entered["x"].wait()
    for task in (running, waiting, running):
        assert state(await ann.call("CancelTask", id=task["id"])) == "CANCELED"
    assert rig.stopped["x"].is_set()
    assert await ann.as_("ops").rest("GET", "/approvals") == (200, {"approvals": []})
    with pytest.raises(Refused, match="-32002"):
        await ann.call("CancelTask", id=(await ann.send("hello"))["id"])


async def test_lists_page_by_last_update_and_filter(ann):
    answered, waiting = await ann.send("use ask size"), await ann.send("use ask size")
    done = [await ann.send(f"job{n}", contextId="mine" if n % 2 else "") for n in range(4)]
    answered = await ann.send("large", taskId=answered["id"])
    ids, token = [], ""
    for _ in range(3):
        page = await ann.call("ListTasks", pageSize=2, pageToken=token)
        assert page["totalSize"] == 6
        assert not any("artifacts" in task for task in page["tasks"])
        ids, token = ids + [task["id"] for task in page["tasks"]], page["nextPageToken"]
    assert token == ""
    assert ids == [task["id"] for task in (answered, *reversed(done), waiting)]

    async def listed(**query):
        return [task["id"] for task in (await ann.call("ListTasks", **query))["tasks"]]

    assert await listed(contextId="mine") == [done[3]["id"], done[1]["id"]]
    assert await listed(status="TASK_STATE_INPUT_REQUIRED") == [waiting["id"]]
    assert await listed(statusTimestampAfter=done[3]["status"]["timestamp"]) == ids[:2]
    for query in ({"pageSize": 0}, {"pageSize": 101}, {"pageToken": "x"}, {"historyLength": -1}):
        with pytest.raises(Refused, match="-32602"):
            await listed(**query)


async def test_files_and_data_reach_the_model_and_a_link_is_not_fetched(rig, ann):
    link = f"{rig.model.url}/v1/private"
    parts = [
        {"data": {"order": 1042}},
        {"raw": base64.b64encode(b"\x89PNG").decode(), "mediaType": "image/png"},
        {"url": link, "filename": "notes.txt"},
    ]
    task = await ann.send(parts)
    [request] = rig.model.requests
    assert (request.images, '{"order":1042}' in request.text) == (1, True)
    assert "has not been fetched" in request.text
    assert task["history"][0]["parts"] == parts
    with pytest.raises(Refused, match="-32005"):
        await ann.send([{"raw": "AA==", "mediaType": "application/zip"}])


async def test_a_tool_publishes_files_and_data(ann):
    parts = [
        {"raw": "YSxiCg==", "filename": "report.csv", "mediaType": "text/csv"},
        {"data": {"rows": 1}, "mediaType": "application/json"},
    ]
    assert (await ann.send("use report x"))["artifacts"][1]["parts"] == parts
    direct = await ann.call("SendMessage", message=message("use report direct"))
    assert direct["message"]["parts"] == parts


@dataclass
class Order:
    number: int


async def test_typed_output_is_a_data_part_also_after_a_wait(rig):
    ann = await rig.serve(output=Order)
    rig.model.play(Use("ask", word="order"), Output({"number": 7}))
    task = await ann.send("7", taskId=(await ann.send("Go."))["id"])
    assert task["artifacts"][0]["parts"][0]["data"] == {"number": 7}


async def test_a_failure_names_its_kind_and_not_its_details(rig, ann):
    rig.model.play(Fail(400, "see /srv/private"))
    task = await ann.send("Go.")
    assert state(task) == "FAILED"
    assert task["status"]["message"]["parts"] == [{"text": "The agent failed: model_error."}]


async def test_a_hook_that_raises_rejects_the_task_and_secrets_stay_off_the_tape(rig):
    class Screen(tk.Hooks):
        def secrets(self):
            return ["hunter2"]

        async def on_input(self, ctx, text):
            raise ValueError(text)

    ann = await rig.serve(agent := rig.agent(hooks=Screen()))
    task = await ann.send("My password is hunter2.")
    assert state(task) == "REJECTED"
    assert b"hunter2" not in b"".join(
        [line async for line in agent.tapes.export(f"a2a_{task['id']}")]
    )


async def test_memory_drops_the_oldest_contexts_but_none_that_is_open(rig, monkeypatch):
    monkeypatch.setattr(retention, "MAX_TASKS_IN_MEMORY", 2)
    ann = await rig.serve(agent := rig.agent(store=None))
    waiting = await ann.send("use ask size")
    done = [await ann.send(f"job{n}") for n in range(5)]
    assert len(await agent.tapes.list()) == 3
    with pytest.raises(Refused, match="-32001"):
        await ann.send("more", contextId=done[0]["contextId"])
    assert answer(await ann.send("large", taskId=waiting["id"])) == "Got: large"


async def test_a_task_that_another_replica_cancels_just_as_it_begins_is_stopped(rig, ann):
    task = await ann.start("use hold a")
    await rig.entered["a"].wait()
    register = Register(rig.agent().tapes, "shop")
    closed = TaskClosed(task["id"], task["contextId"], "CANCELED", 1)
    await register.close(await register.find(task["id"]), closed, durable=True)
    await ann.reaches(task, "CANCELED")
    assert rig.stopped["a"].is_set()


@pytest.mark.parametrize("text", ["hello", "use report files"])
async def test_a_blocking_send_shows_what_another_replica_reads_from_the_tape(rig, ann, text):
    task = await ann.send(text)
    assert task == await (await rig.serve()).call("GetTask", id=task["id"])


async def test_a_list_by_an_unknown_state_is_refused(ann):
    with pytest.raises(Refused, match="not a state"):
        await ann.call("ListTasks", status="working")
    assert (await ann.rest("GET", "/tasks?status=working"))[0] == 400
    for none in ("TASK_STATE_UNSPECIFIED", "UNRECOGNIZED"):
        assert (await ann.call("ListTasks", status=none))["tasks"] == []


async def closed(agent):
    async with asyncio.timeout(60):
        while await agent.tapes.marks("a2a/open/"):  # noqa: ASYNC110
            await asyncio.sleep(0.01)


async def test_closed_tasks_read_the_same_by_every_route(rig):
    ann = await rig.serve(agent := rig.agent())
    rig.model.play(Fail(400, "No."), otherwise=reply)
    sent = [await ann.send(text) for text in ("fail", "use report x", "plain")][::-1]
    await closed(agent)
    assert [await ann.call("GetTask", id=task["id"]) for task in sent] == sent
    with pytest.raises(Refused, match="-32001"):
        await ann.as_("bob").call("GetTask", id=sent[0]["id"])
    page = await ann.call("ListTasks")
    assert page["tasks"] == [{key: t[key] for key in ("id", "contextId", "status")} for t in sent]
    assert page == (await ann.rest("GET", "/tasks"))[1]
    whole = await ann.call("ListTasks", includeArtifacts=True)
    assert whole == (await ann.rest("GET", "/tasks?includeArtifacts=true"))[1]
    empty = await ann.as_("bob").call("ListTasks")
    assert empty == (await ann.as_("bob").rest("GET", "/tasks"))[1]
    recent = await ann.call("ListTasks", statusTimestampAfter=sent[1]["status"]["timestamp"])
    assert (page["totalSize"], recent["totalSize"]) == (3, 2)


async def test_a_task_that_closes_during_a_list_is_counted_once(rig, monkeypatch):
    ann = await rig.serve(agent := rig.agent())
    await ann.start("use hold x")
    count = Register.count_closed

    async def late(*arguments):
        rig.go["x"].set()
        await closed(agent)
        return await count(*arguments)

    monkeypatch.setattr(Register, "count_closed", late)
    assert (await ann.call("ListTasks"))["totalSize"] == 1
