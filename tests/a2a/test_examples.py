import asyncio
import os
import re
import subprocess
import sys
from pathlib import Path

import aiohttp

from tests.a2a.rig import Client, answer, message, state
from turnkit.testing import Use, Write

EXAMPLES = Path(__file__).parents[2] / "examples"


async def test_the_server_example_waits_for_its_approver_and_stops_with_a_stream_open(
    model, tmp_path
):
    model.play(Use("refund", order="A1"), "Paid.", Use("refund", order="B2"))
    tokens = {"CALLER_TOKEN": "ann-token", "APPROVER_TOKEN": "ops-token"}
    server = await asyncio.create_subprocess_exec(
        *(sys.executable, EXAMPLES / "a2a_server.py", "0"),
        cwd=tmp_path,
        env=os.environ | model.env("embedded", tmp_path) | tokens,
        stderr=subprocess.PIPE,
    )
    async with aiohttp.ClientSession() as http:
        try:
            async for line in server.stderr:
                if found := re.search(r"http://\S+", line.decode()):
                    break
            ann = Client(http, found[0])
            task, ops = await ann.send("Refund A1."), ann.as_("ops")
            [request] = (await ops.rest("GET", "/approvals"))[1]["approvals"]
            await ops.rest("POST", f"/approvals/{request['id']}", {"allow": True})
            assert answer(await ann.reaches(task, "COMPLETED")) == "Paid."
            assert model.requests[1].results == ["Refunded A1 to acme."]
            stream = ann.stream("SendStreamingMessage", message=message("Refund B2."))
            assert state((await anext(stream))["task"]) != "COMPLETED"
        finally:
            server.terminate()
            _, log = await server.communicate()
        await stream.aclose()
    assert b"shutdown complete" in log
    assert b"graceful shutdown exceeded" not in log


def test_claude_code_is_served_and_called_as_a_tool(model, repo):
    model.play(Use("code", prompt="Write it."), Write("NOTES", "Hi\n"), "Written.", "All done.")
    home = repo.parent / "home"
    env = os.environ | model.env("embedded", home) | model.env("claude", home)
    example = [sys.executable, EXAMPLES / "a2a_claude_code.py"]
    assert subprocess.check_output(example, cwd=repo, env=env, text=True) == "All done.\n"
    assert (repo / "NOTES").read_text() == "Hi\n"
    assert model.requests[-1].results == ["Written."]
