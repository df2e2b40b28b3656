"""A console on loopback with real agents and stewards, and Chromium to look at it."""

import asyncio
import subprocess
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from urllib.parse import urlsplit

from playwright.async_api import async_playwright, expect

import turnkit as tk
from tests.a2a.rig import listening
from tests.environment import ROOT
from turnkit.app.console import Console
from turnkit.core.ids import new_id
from turnkit.plugins import Planner, Workspace
from turnkit.process.managed import Processes
from turnkit.tape import records as r
from turnkit.tape.entry import draft
from turnkit.turn.steward import Steward

expect.set_options(timeout=30_000)

TOKEN = "a token/with+odd&characters"
PHONE = {"viewport": {"width": 390, "height": 780}, "is_mobile": True, "has_touch": True}


@asynccontextmanager
async def chromium():
    """It can look up no name, so it reaches nothing but the servers that a test starts."""
    path = subprocess.check_output([ROOT / "scripts/install-chromium"], text=True)  # noqa: ASYNC221
    flags = [
        *("--disable-gpu", "--disable-quic", "--no-first-run", "--no-proxy-server"),
        *("--disable-background-networking", "--disable-component-update", "--disable-sync"),
        "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    ]
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=path.strip(), args=flags)
        yield browser
        await browser.close()


@dataclass
class Deferring:
    agent: tk.Agent
    description: str

    async def start(self, prompt, tape=None, caller="test"):
        return await self.agent.start(prompt, tape=tape, caller=caller, interactions=tk.Defer())


class Rig(AsyncExitStack):
    def __init__(self, model, folder, browser=None):
        super().__init__()
        self.model, self.folder, self.browser = model, folder, browser
        self.tapes = tk.Tapes(f"sqlite:///{folder.parent}/tapes.db")
        self.processes = Processes()
        self.push_async_exit(self.tapes)
        self.push_async_exit(self.processes)
        self.agents, self.schedules, self.faults = {}, [], []
        self.go = asyncio.Event()
        self.url, self._server = "", self.push_async_exit(AsyncExitStack())

    async def add(self, name, description="", tools=(), model="openai:gpt-5", **options):
        @tk.tool(idempotent=True)
        async def hold() -> str:
            await self.go.wait()
            return "released"

        @tk.tool(idempotent=True)
        async def ask(ctx: tk.Context, question: str, options: list[str]) -> str:
            return str(await ctx.ask(question, options))

        kit = tk.build(
            model,
            name=name,
            base_url=self.model.base_url,
            api_key="dummy",
            store=self.tapes,
            cwd=self.folder,
            tools=[hold, ask, *tools],
            hooks=[Workspace(), Planner()],
            **options,
        )
        self.push_async_exit(kit)
        await self.enter_async_context(Steward(kit.agent, drain_timeout=0))
        self.agents[name] = Deferring(kit.agent, description)
        return kit.agent

    async def run(self, prompt, tape=None, agent="coder"):
        return await (await self.agents[agent].start(prompt, tape)).result()

    async def list(self):
        return self.schedules

    async def run_now(self, name):
        [schedule] = (each for each in self.schedules if each.name == name)
        return await self.agents[schedule.agent].start(f"Scheduled: {name}")

    async def serve(self, token=TOKEN):
        """Start the server, on the same port if it ran before."""
        options = {"hosts": ["127.0.0.1"], "schedules": self, "processes": self.processes}
        self.console = Console(self.tapes, self.agents, token=token, **options)
        server = listening(self.console.app, urlsplit(self.url).port or 0)
        self.url = await self._server.enter_async_context(server)

    async def stop_serving(self):
        await self._server.aclose()

    async def page(self, **options):
        """A new browser profile. Script errors and broken policies are kept in `faults`."""
        context = await self.browser.new_context(**options)
        self.push_async_callback(context.close)
        page = await context.new_page()
        page.on("pageerror", lambda error: self.faults.append(error.stack))
        page.on("console", lambda said: "Policy" in said.text and self.faults.append(said.text))
        page.on("dialog", lambda dialog: dialog.accept())
        return page

    async def visit(self, view="inbox", **options):
        page = await self.page(**options)
        await page.goto(self.console.link(self.url))
        await page.locator("nav").wait_for()
        await page.goto(f"{self.url}/#/{view}")
        return page

    async def fill(self, name, steps):
        """A tape with one turn, of five entries for each step."""
        drafts = [
            draft(r.Started("long", "coder"), "long"),
            draft(tk.Message("user", "Go."), "long"),
        ]
        for step in range(steps):
            call = tk.Call(f"c{step}", "shell", "shell", {"command": "ls"}, f"echo step{step}")
            records = [
                r.Spent(tk.Usage(1000 + step, 100), "openai:gpt-5"),
                tk.Message("assistant", f"Now **step{step}**, with `ls`."),
                r.Called(call, call.id),
                r.Finished(call.id, "completed", "app.py\n" * 20),
                tk.Message("tool", "app.py\n" * 20, call_id=call.id),
            ]
            drafts += (draft(record, "long") for record in records)
        ending = r.Ended(tk.TurnResult("completed", "long", name, "coder"))
        await self.tapes.store.create(name, [*drafts, draft(ending, "long")], None, 0)

    async def crowd(self, count):
        """Requests that wait, each on a tape of its own."""

        async def add(number):
            call = tk.Call("c", "shell", "shell", {"command": "deploy"}, f"deploy job{number}.")
            request = tk.ApprovalRequest(new_id(), f"job{number}", "t", call, "no rule allows it")
            marks = [r.REQUEST + request.id, r.PENDING + request.id]
            await self.tapes.append(request.tape, r.Asked(request), "t", marks)

        for start in range(0, count, 500):
            await asyncio.gather(*map(add, range(start, min(start + 500, count))))
