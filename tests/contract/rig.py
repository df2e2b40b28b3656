"""One agent of any kind, on a real CLI or the real loop, with a scripted model behind it."""

import asyncio
import os
from contextlib import AsyncExitStack
from pathlib import Path

import turnkit as tk
from turnkit.plugins import Workspace
from turnkit.plugins.planner import Planner
from turnkit.testing.settings import install

CLIS = ["claude", "codex", "opencode"]
PROVIDERS = [*CLIS, "embedded"]
FULL = tk.Policy("full")


class Rig(AsyncExitStack):
    """Each `agent()` has a runtime or kit of its own, as if in another process, on one store."""

    def __init__(self, provider, model, repo, store=None):
        super().__init__()
        self.provider, self.model, self.repo = provider, model, repo
        self.home = repo.parent / "home"
        self.store = store or f"sqlite:///{repo.parent}/tapes.db"
        self.env = {"BUN_JSC_useDFGJIT": "0"}  # Its compiler only slows a short-lived OpenCode.
        for each in PROVIDERS:
            self.env |= model.env(each, self.home)
        self.events = []

    def runtime(self, **options):
        runtime = tk.Runtime(**{"store": self.store, **options})
        self.push_async_exit(runtime)
        return runtime

    def agent(self, provider=None, *, runtime=None, **options):
        provider = provider or self.provider
        options["env"] = self.env | options.get("env", {})
        options.setdefault("cwd", self.repo)
        if provider != "embedded":
            return (runtime or self.runtime()).agent(provider, **options)
        options["hooks"] = [Workspace(), Planner(), *options.get("hooks", ())]
        kit = tk.build(
            options.pop("model", "openai:gpt-5"),
            base_url=self.model.base_url,
            api_key=self.env["OPENAI_API_KEY"],
            store=runtime.tapes if runtime else self.store,
            **options,
        )
        self.push_async_exit(kit)
        return kit.agent

    async def sink(self, event):
        self.events.append(event)

    def seen(self, kind):
        return [event for event in self.events if isinstance(event, kind)]

    def finals(self, kind=None):
        """Each call's final event, having checked that it has exactly one."""
        calls = self.seen(tk.ToolCall)
        finals = [call for call in calls if call.status != "running"]
        assert sorted(call.id for call in finals) == sorted({call.id for call in calls})
        return [call for call in finals if kind in (None, call.kind)]

    def notices(self):
        return [notice.code for notice in self.seen(tk.Notice)]

    def lines(self, name):
        path = self.repo / name
        return path.read_text().splitlines() if path.exists() else []

    def processes(self):
        """The command lines of all that runs with this rig's home."""
        return list(processes_with(f"HOME={self.home}").values())


class RemoteModel:
    """A scripted model that another process serves."""

    def __init__(self, url):
        self.url, self.base_url = url, f"{url}/v1"

    def env(self, provider, home):
        return install(provider, home, self.url)


class Handler:
    def __init__(self, decision=None, answer=None):
        self.decision, self.reply, self.requests = decision or tk.Allow(), answer, []

    async def approve(self, request):
        self.requests.append(request)
        return self.decision(request) if callable(self.decision) else self.decision

    async def answer(self, request):
        self.requests.append(request)
        return self.reply


def processes_with(variable):
    found = {}
    for pid in filter(str.isdigit, os.listdir("/proc")):
        try:
            if variable.encode() in Path("/proc", pid, "environ").read_bytes().split(b"\0"):
                found[int(pid)] = Path("/proc", pid, "cmdline").read_text().replace("\0", " ")
        except OSError:
            continue
    return found


async def until(condition, timeout=90):
    async with asyncio.timeout(timeout):
        while not condition():  # noqa: ASYNC110  # Files and other processes send no event.
            await asyncio.sleep(0.02)
