"""A follow-up from the console, on a tape that something else began."""

import pytest

import turnkit as tk
from turnkit.app.server.served import ServedAgent


async def test_a_follow_up_keeps_its_tape_s_folder_and_is_never_unconfined(
    model, tmp_path, tmp_path_factory
):
    def kit(**options):
        return tk.build("m", base_url=model.base_url, store=tapes, **options)

    model.play(otherwise="Fine.")
    async with tk.Tapes() as tapes, kit(cwd=tmp_path_factory.mktemp("own")) as plain:
        served = ServedAgent(plain.agent, "", {})
        async with kit(cwd=tmp_path, sandbox="nono") as confined, tk.Steward(plain.agent):
            await confined.agent.run("Go.", tape="confined")
            with pytest.raises(tk.UsageError, match="was confined"):
                await served.start("Go on.", "confined")
            await plain.agent.run("Go.", tape="t", cwd=tmp_path)
            await (await served.start("Go on.", "t")).result()
        starts = await tapes.read("t", kinds=["turn_started"])
    assert [each.payload["settings"]["cwd"] for each in starts] == [str(tmp_path)] * 2
