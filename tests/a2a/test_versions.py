import pytest

import turnkit as tk
import turnkit.a2a
from tests.a2a.rig import AUTH, Refused, message, old, old_message, state


@pytest.mark.parametrize("version", ["0.2", "1.1", "2.0", "latest"])
async def test_only_the_exact_major_and_minor_version_is_served(rig, ann, version):
    ann.headers["A2A-Version"] = version
    with pytest.raises(Refused, match="-32009"):
        await ann.send("hello")
    with pytest.raises(Refused, match="-32009"):
        await ann.call("message/send", message=old_message("hello"))
    status, body = await ann.rest("POST", "/message:send", {"message": message("hello")})
    assert (status, body["error"]["details"][0]["reason"]) == (400, "VERSION_NOT_SUPPORTED")
    assert rig.model.requests == []
    ann.headers["A2A-Version"] = "1.0.1"
    assert state(await ann.send("hello")) == "COMPLETED"


@pytest.mark.parametrize(
    ("accept", "kind"), [("*/*", "application/json"), ("application/a2a+json",) * 2]
)
async def test_the_protocols_media_type_goes_to_clients_that_name_it(ann, accept, kind):
    headers = {**ann.headers, "Accept": accept}
    async with ann.http.get(f"{ann.url}/tasks/none", headers=headers) as response:
        assert (response.status, response.content_type) == (404, kind)


@pytest.mark.parametrize("which", ["card", "extended_card"])
async def test_a_card_cannot_declare_other_capabilities_than_the_server_has(rig, which):
    with pytest.raises(tk.UsageError, match="capabilities"):
        turnkit.a2a.app(rig.agent(), auth=AUTH, **{which: {"capabilities": {"streaming": False}}})


async def test_anothers_task_is_not_found_over_0_3_or_http_json(rig):
    ann = await rig.serve(push_allow=[rig.model.url])
    task, bob = await ann.send("use ask size"), ann.as_("bob")
    id, webhook = task["id"], {"id": "w", "url": rig.model.url}
    named = {"id": id, "pushNotificationConfigId": "w"}
    for method, params in [
        ("tasks/get", {"id": id}),
        ("tasks/cancel", {"id": id}),
        ("tasks/resubscribe", {"id": id}),
        ("message/send", {"message": old_message("hi", taskId=id)}),
        ("message/stream", {"message": old_message("hi", contextId=task["contextId"])}),
        ("tasks/pushNotificationConfig/set", {"taskId": id, "pushNotificationConfig": webhook}),
        ("tasks/pushNotificationConfig/get", named),
        ("tasks/pushNotificationConfig/list", {"id": id}),
        ("tasks/pushNotificationConfig/delete", named),
    ]:
        with pytest.raises(Refused, match="-32001"):
            await anext(old(bob).stream(method, **params))
    for method, path, body in [
        ("POST", f"/tasks/{id}:cancel", {}),
        ("POST", f"/tasks/{id}:subscribe", {}),
        ("GET", f"/tasks/{id}:subscribe", None),
        ("POST", "/message:send", {"message": message("hi", taskId=id)}),
        ("POST", "/message:stream", {"message": message("hi", contextId=task["contextId"])}),
        ("POST", f"/tasks/{id}/pushNotificationConfigs", webhook),
        ("GET", f"/tasks/{id}/pushNotificationConfigs", None),
        ("GET", f"/tasks/{id}/pushNotificationConfigs/w", None),
        ("DELETE", f"/tasks/{id}/pushNotificationConfigs/w", None),
    ]:
        status, reply = await bob.rest(method, path, body)
        assert (status, reply["error"]["details"][0]["reason"]) == (404, "TASK_NOT_FOUND"), path
    assert (await bob.rest("GET", "/tasks"))[1]["tasks"] == []
    assert await ann.call("GetTask", id=id) == task
