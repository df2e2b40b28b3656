import asyncio

import pytest
from starlette.applications import Starlette
from starlette.responses import Response
from starlette.routing import Route

from tests.a2a.rig import Refused, answer, listening, old, old_message, state
from turnkit.a2a import push


class Hook:
    def __init__(self):
        self.posts, self.statuses = asyncio.Queue(), []

    async def take(self, request):
        body = await request.json()
        task = body if body.get("kind") == "task" else body["task"]
        self.posts.put_nowait((request.url.path, request.headers, task))
        return Response(
            None, self.statuses.pop(0) if self.statuses else 204, {"Location": "/other"}
        )

    async def until(self, wanted):
        seen = [await self.posts.get()]
        while state(seen[-1][2]) != wanted:
            seen.append(await self.posts.get())
        return seen


@pytest.fixture
async def hook(monkeypatch):
    monkeypatch.setattr(push, "RETRY_DELAYS", (0.01,))
    hook = Hook()
    app = Starlette(routes=[Route("/{path:path}", hook.take, methods=["POST"])])
    async with listening(app) as hook.url:
        yield hook


async def test_push_is_off_until_a_target_is_allowed(hook, rig, ann):
    with pytest.raises(Refused, match="-32003"):
        await ann.send("hello", {"taskPushNotificationConfig": {"url": hook.url}})
    ann = await rig.serve(push_allow=[f"{hook.url}/hooks"])
    for url in (
        hook.url,
        f"{hook.url}/hooks-old",
        f"{hook.url}/hooks/../admin",
        f"{hook.url}/hooks/..%2Fadmin",
        f"{rig.model.url}/hooks",
        f"{hook.url.replace('//', '//user@')}/hooks",
    ):
        with pytest.raises(Refused, match="allow-list"):
            await ann.send("hello", {"taskPushNotificationConfig": {"url": url}})
    assert rig.model.requests == []
    assert hook.posts.empty()


async def test_each_status_is_posted_with_credentials_and_tried_again(hook, rig):
    ann = await rig.serve(agent := rig.agent(), push_allow=[hook.url])
    auth = {"scheme": "Bearer", "credentials": "sesame"}
    webhook, hook.statuses = (
        {"url": f"{hook.url}/a", "token": "t", "authentication": auth},
        [503, 307],
    )
    task = await ann.send("use ask size", {"taskPushNotificationConfig": webhook})
    posts = await hook.until("INPUT_REQUIRED")
    await ann.send("large", taskId=task["id"])
    posts += await hook.until("COMPLETED")
    assert posts[0][2] == posts[1][2]
    assert answer(posts[-1][2]) == "Got: large"
    assert {(path, h["authorization"], h["x-a2a-notification-token"]) for path, h, _ in posts} == {
        ("/a", "Bearer sesame", "t")
    }
    assert not [line async for line in agent.tapes.export(f"a2a_{task['id']}") if b"sesame" in line]


async def test_webhooks_survive_a_restart_unless_they_are_deleted(hook, rig):
    async with rig.serving(push_allow=[hook.url]) as ann:
        id = (await ann.send("use ask size"))["id"]
        for name in ("kept", "deleted"):
            webhook = {"taskId": id, "id": name, "url": f"{hook.url}/{name}"}
            assert await ann.call("CreateTaskPushNotificationConfig", **webhook) == webhook
        assert await ann.call("GetTaskPushNotificationConfig", taskId=id, id=name) == webhook
        for _ in range(2):
            await ann.call("DeleteTaskPushNotificationConfig", taskId=id, id=name)
    ann = await rig.serve(push_allow=[hook.url])
    [listed] = (await ann.call("ListTaskPushNotificationConfigs", taskId=id))["configs"]
    await ann.send("large", taskId=id)
    assert (listed["id"], (await hook.until("COMPLETED"))[-1][0]) == ("kept", "/kept")


async def test_a_0_3_client_is_posted_tasks_in_its_own_version(hook, rig):
    ann, webhook = old(await rig.serve(push_allow=[hook.url])), {"url": hook.url}
    configuration = {"pushNotificationConfig": webhook}
    task = await ann.call("message/send", message=old_message("hi"), configuration=configuration)
    assert (await hook.until("completed"))[-1][2] == task
    found = await ann.call("tasks/pushNotificationConfig/get", id=task["id"])
    assert found["pushNotificationConfig"]["url"] == hook.url
