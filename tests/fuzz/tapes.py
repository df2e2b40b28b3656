"""A damaged export or tape file is refused with a cause, or gives a tape that can be used."""

import asyncio
import tempfile
from contextlib import suppress
from pathlib import Path

import turnkit as tk
from turnkit.plugins import Workspace
from turnkit.tape.stores.folder import _file_name
from turnkit.tape.view import load_view, transcript
from turnkit.testing import Fail, ScriptedModel, Shell, Think


def seeds(name):
    async def record(model, folder):
        options = {"base_url": model.base_url, "cwd": folder, "hooks": [Workspace()]}
        async with tk.build("m", store=f"jsonl:///{folder}", **options) as kit:
            await kit.agent.run("Go.", tape="t")
            await kit.agent.tapes.handoff("t", "So far.")
            with suppress(tk.TurnError):
                await kit.agent.run("Fail.", tape="t")
            await kit.agent.run("Ask.", tape="t", interactions=tk.Defer())
            export = b"".join([line async for line in kit.agent.tapes.export("t")])
        return export if name == "import" else next(Path(folder).glob("*.jsonl")).read_bytes()

    steps = [Think("Hm."), Shell("ls")], "Done.", Fail(400, "No."), Shell("touch a")
    with ScriptedModel(*steps) as model, tempfile.TemporaryDirectory() as folder:
        yield asyncio.run(record(model, folder))


async def use(store, export):
    async with tk.Tapes(store) as tapes:
        if export is not None:
            await tapes.import_(export.split(b"\n"), "t")
        transcript(list((await load_view(tapes, "t")).history))
        await tapes.list()
        await tapes.pending()
        await tapes.search("go")
        await tapes.handoff(await tapes.fork("t"), "Summed up.")
        await tapes.anchor("t", "end")
        lines = [line async for line in tapes.export("t")]
    async with tk.Tapes() as tapes:
        try:
            await tapes.import_(lines)
        except tk.UsageError as error:
            raise AssertionError("its export cannot be imported") from error


def check(name, data):
    with suppress(tk.UsageError, tk.StoreError, tk.NotFound):
        if name == "import":
            asyncio.run(use(None, data))
            return
        with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
            Path(folder, _file_name("t")).write_bytes(data)
            asyncio.run(use(f"jsonl:///{folder}", None))
