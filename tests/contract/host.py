"""A turn in a process of its own, which a test can kill."""

import asyncio
import sys
from pathlib import Path

import msgspec

import turnkit as tk
from tests.contract.rig import FULL, RemoteModel, Rig


class Host:
    def __init__(self, rig):
        self._argv = [rig.provider, rig.model.url, str(rig.repo), rig.store]

    async def __aenter__(self):
        self._process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-m", __name__, *self._argv),
            cwd=Path(__file__).parents[2],
            stdout=asyncio.subprocess.PIPE,
        )
        return self

    def kill(self):
        self._process.kill()

    async def result(self):
        output, _ = await self._process.communicate()
        return msgspec.json.decode(output, type=tk.TurnResult)

    async def __aexit__(self, *_):
        if self._process.returncode is None:
            self.kill()
        await self._process.communicate()


async def main(provider, url, repo, store):
    async with Rig(provider, RemoteModel(url), Path(repo), store) as rig:
        print(tk.to_json(await rig.agent(policy=FULL).run("Go.", tape="t", id="job")))


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
