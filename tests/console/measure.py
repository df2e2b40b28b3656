"""Times the console on a large store: `python -m tests.console.measure`."""

import asyncio
import time
from pathlib import Path

from tests.console.rig import Rig, chromium
from tests.environment import bare_environment
from turnkit.testing import ScriptedModel

STEPS, REQUESTS, IDLE = 20_000, 10_000, 20

# Playwright's own waiting backs off, so the page keeps the time.
TIMED = """async ([action, selector, text]) => {
    const began = performance.now();
    const buttons = [...document.querySelectorAll("button")];
    if (action.startsWith("#")) location.hash = action;
    else buttons.find((button) => button.textContent === action)?.click();
    const shown = () => document.querySelector(selector)?.textContent.includes(text);
    do await new Promise(requestAnimationFrame); while (!shown());
    return performance.now() - began;
}"""


async def main():
    (folder := Path.home() / "work").mkdir()
    async with ScriptedModel() as model, chromium() as browser, Rig(model, folder, browser) as rig:
        await rig.add("coder")
        await rig.serve()
        page = await rig.visit("new")

        async def timed(what, *given):
            print(f"{what:<42}{await page.evaluate(TIMED, given):>8,.0f} ms")

        async def idle(what):
            await asyncio.sleep(3)
            began = time.process_time()
            await asyncio.sleep(IDLE)
            print(f"{what:<42}{(time.process_time() - began) / IDLE:>8.1%} of a core")

        await rig.fill("long", STEPS)
        await timed("Open 100,000 entries", "#/tape?name=long", ".feed", f"step{STEPS - 1}")
        await timed("Its cost", "", ".top", "$")
        await timed("An earlier page", "Earlier", ".feed", f"step{STEPS - 70}")
        await idle("The server, with that page open")
        await timed("The first search, which indexes", "#/tapes?query=step77", "main", "step77")
        await timed("A later search", "#/tapes?query=step9000", "main", "step9000")
        await timed("Open a match in the middle", "#/tape?name=long&at=45004", ".target", "9000")
        await page.goto(f"{rig.url}/#/new")

        await rig.crowd(REQUESTS)
        await page.get_by_text("10K").wait_for()
        await timed("Open 10,000 requests", "#/inbox", "main", "of 10,000")
        await timed("Allow one", "Allow", "main", "of 9,999")
        await timed("The last page", "Newest", "main", "job9999.")
        await timed("Filter them", "#/inbox?query=job4242.", "main", "deploy job4242.")
        await timed("Open a tape beside them", "#/tape?name=job77", ".request", "job77.")
        await timed("List 10,000 tapes", "#/tapes", "main", "job9999")
        await page.goto(f"{rig.url}/#/inbox")
        await idle("The server, with the inbox open")
        await timed("The usage chart", "#/usage", "main", "$")


if __name__ == "__main__":
    with bare_environment():
        asyncio.run(main())
