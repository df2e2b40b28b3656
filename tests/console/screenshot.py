"""Makes docs/console.png from scripted turns: `python -m tests.console.screenshot`."""

import asyncio
import logging
from pathlib import Path

import turnkit as tk
from tests.console.rig import Rig, chromium
from tests.environment import ROOT, bare_environment
from turnkit.testing import Edit, Read, Say, ScriptedModel, Shell, Use

SOURCE = """def total(order):
    subtotal = sum(line.price * line.count for line in order.lines)
    tax = round(subtotal * order.tax_rate)
    return subtotal + tax - order.discount
"""
OLD = "    tax = round(subtotal * order.tax_rate)\n"
NEW = "    tax = round((subtotal - order.discount) * order.tax_rate)\n"
FINDING = "`total()` taxes the **full** subtotal. The terms say that tax comes after the discount."
TASK = "Orders with a discount are overcharged. Find out why, and fix it."
SCRIPTS = {
    TASK: [
        [Read("billing.py"), Shell("grep -rn discount .")],
        Use("ask_reviewer", prompt="What do our terms say about tax?"),
        [FINDING, Edit("billing.py", OLD, NEW)],
    ],
    "What do our terms say about tax?": [
        Read("TERMS.md"),
        Say("Tax is due on the price after discounts.", chunk=8, pace=0.05),
    ],
}


async def stage(rig):
    (rig.folder / "billing.py").write_text(SOURCE)
    (rig.folder / "TERMS.md").write_text("Tax is due on the price after discounts.\n")
    usage = tk.Usage(input_tokens=8_400, output_tokens=310, cache_read_tokens=6_000)
    rig.model.play(otherwise=lambda request: SCRIPTS[request.prompt][request.step], usage=usage)
    reviewer = await rig.add("reviewer", "Reads and checks. Changes nothing.")
    await rig.add("coder", "Changes the shop's code.", [reviewer.as_tool("ask_reviewer", "Ask.")])
    await rig.run(TASK, "discount-bug")
    await rig.serve()


async def main():
    (folder := Path.home() / "shop").mkdir()
    async with ScriptedModel() as model, chromium() as browser, Rig(model, folder, browser) as rig:
        await stage(rig)
        view = {"viewport": {"width": 1180, "height": 990}, "device_scale_factor": 1.5}
        page = await rig.visit("tape?name=discount-bug", reduced_motion="reduce", **view)
        await page.get_by_text("ask_reviewer").click()
        await page.get_by_text("after discounts").wait_for()
        await page.locator("header").get_by_text("$").wait_for()
        await page.mouse.move(0, 0)
        await page.screenshot(path=ROOT / "docs/console.png")


if __name__ == "__main__":
    logging.getLogger("uvicorn").addHandler(logging.NullHandler())  # The rig cuts polls short.
    with bare_environment():
        asyncio.run(main())
