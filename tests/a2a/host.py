"""A server in a process of its own, which a test can kill. Its `hold` never returns."""

import asyncio
import sys
from types import SimpleNamespace

from tests.a2a.rig import Rig


async def main(base_url, store):
    async with Rig(SimpleNamespace(base_url=base_url, play=lambda **_: None), store) as rig:
        print((await rig.serve()).origin, flush=True)
        await asyncio.Event().wait()


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
