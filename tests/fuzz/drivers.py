"""Whatever a CLI says, its driver fails the turn or gives actions that a tape can hold."""

import asyncio
import re
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path
from unittest.mock import patch

import msgspec

import turnkit as tk
from tests.contract.rig import FULL, Handler, Rig
from turnkit.core.messages import Message, ToolSpec
from turnkit.core.value import Value, encode
from turnkit.policy import Policy
from turnkit.runtime.driver import Ask, Conversation, Done, Gate, Invoke, Launch, Lost, Ready
from turnkit.runtime.drivers.claude import ClaudeDriver
from turnkit.runtime.drivers.codex import CodexDriver
from turnkit.runtime.drivers.opencode import OpenCodeDriver
from turnkit.testing import Ask as Question
from turnkit.testing import (
    Delegate,
    Edit,
    Fail,
    Plan,
    Read,
    ScriptedModel,
    Shell,
    Think,
    Use,
    Write,
)
from turnkit.turn.tools import ToolOutput

DRIVERS = {"claude": ClaudeDriver, "codex": CodexDriver, "opencode": OpenCodeDriver}
UNREADABLE = (msgspec.MsgspecError, LookupError, TypeError, RecursionError)
"""What the runtime turns into a `ProtocolError`."""
SCRIPTS = [
    [[Think("Hm."), "First.", Shell("echo hi")], Write("a", "b\n"), Read("a"), Edit("a", "b", "c")],
    [Plan("One", "Two"), Use("add", a=1), Question("Which?", "This", "That")],
    [Delegate("Look.", Shell("ls"), "Seen."), Fail(529, "Overloaded.", retry_after=0)],
    [Fail.bad_key()],
]


async def add(a: int) -> int:
    """Add one."""
    return a + 1


def seeds(name):
    """All that the real CLI says in each script's turn."""
    receive, lines = DRIVERS[name].receive, []

    def recording(driver, line):
        lines.append(line.rstrip())
        return receive(driver, line)

    async def record(model, repo):
        async with Rig(name, model, repo) as rig:
            handler = Handler(answer=tk.Answer("This"))
            with suppress(tk.TurnError):
                await rig.agent(policy=FULL, tools=[add]).run("Go.", interactions=handler)

    for script in SCRIPTS:
        ending = script[-1] if len(script) == 1 else "Done."
        with ScriptedModel(*script, otherwise=ending) as model, tempfile.TemporaryDirectory() as at:
            subprocess.run(["git", "init", "-q", repo := Path(at, "repo")], check=True)
            with patch.object(DRIVERS[name], "receive", recording):
                asyncio.run(record(model, repo))
        yield b"\n".join(lines)
        lines.clear()


def check(name, data):
    launch = Launch("/nowhere", name, {}, tools=(ToolSpec("add", "Add one.", {}),))
    driver, values, prompts = DRIVERS[name](launch, Conversation()), [], []

    def perform(actions):
        for action in actions:
            match action:
                case Ready(handle):
                    values.append(handle)
                    perform(sent := list(driver.prompt(Message("user", "Go."))))
                    prompts.extend(re.findall(rb'"uuid":("[^"]+")', sent[0]))
                case Gate(call, reply):
                    values.append(call)
                    perform(reply(call))
                case Invoke(id, tool, input, reply):
                    values.append(tk.Call(id, tool, input=input))
                    perform(reply(ToolOutput("2")))
                case Ask(_, questions, reply):
                    values.extend(questions)
                    perform(reply(tk.Answer(*["This"] * len(questions))))
                case Done() | Lost():
                    raise tk.TurnError("It has ended.")
                case Value():
                    values.append(action)

    with suppress(tk.TurnError, *UNREADABLE):
        perform(driver.open())
        for line in data.split(b"\n"):
            # Claude Code ends an answer by naming its prompt, whose id is new in every run.
            named = b'"user_message_uuids":[%b]' % b",".join(prompts)
            perform(driver.receive(re.sub(rb'"user_message_uuids":\[[^]]*]', named, line)))
    for value in values:
        msgspec.json.decode(encode(value), type=type(value))
        if isinstance(value, tk.Call):
            Policy().judge(value, "/nowhere")
