"""What the sandbox adds to the start of a program: `python benchmarks/sandbox.py`.

Each case runs to its exit, in turn with the others, so that all meet the same load.
"""

import asyncio
import statistics
import subprocess
import tempfile
import time
from contextlib import aclosing

from turnkit.process import environment, spawn
from turnkit.process.sandboxes import Api, Needs, Sandbox, confine
from turnkit.testing.sandboxes import web

ROUNDS = 40
REQUEST = """exec 3<>/dev/tcp/127.0.0.1/${URL##*:}
printf 'GET / HTTP/1.1\\r\\nHost: a\\r\\nx-api-key: %s\\r\\n\\r\\n' $KEY >&3
read -r _ status _ <&3; test $status = 200"""


async def timed(argv, cwd, env, needs=None):
    began = time.perf_counter()
    if needs is None:
        return await exited(await spawn(argv, cwd=cwd, env=env), began)
    async with aclosing(await confine(Sandbox(), cwd, env, needs)) as inside:
        return await exited(await inside.spawn(argv, cwd=cwd, env=env), began)


async def exited(child, began):
    status = await child.wait()
    took = time.perf_counter() - began
    await child.kill()
    assert status == 0, child.stderr_tail
    return took * 1000


async def main():
    with tempfile.TemporaryDirectory() as cwd, web() as (port, _):
        subprocess.run(["git", "init", "-q"], cwd=cwd, check=True)  # noqa: ASYNC221
        url = f"http://127.0.0.1:{port}"
        env = environment(cwd, extra={"URL": url, "KEY": "dummy-key"})
        cases = {
            "start": (["/bin/true"], Needs()),
            "start, proxy and first request": (
                ["bash", "-c", REQUEST],
                Needs(apis=(Api(url, "dummy-key", "x-api-key"),)),
            ),
        }
        for name, (argv, needs) in cases.items():
            pairs = [
                (await timed(argv, cwd, env), await timed(argv, cwd, env, needs))
                for _ in range(ROUNDS)
            ]
            plain, confined = map(statistics.median, zip(*pairs, strict=True))
            print(f"{name}: {plain:.1f} ms plain, {confined:.1f} confined, +{confined - plain:.1f}")


if __name__ == "__main__":
    asyncio.run(main())
