"""What the sandbox adds to the start of a program."""

import os
import statistics
import time
from contextlib import AsyncExitStack, aclosing

from benchmarks.job import expect
from benchmarks.lab import Figures, open_lab
from benchmarks.table import amount, show
from turnkit.process import environment, spawn
from turnkit.process.sandboxes import Api, Needs, Sandbox, confine
from turnkit.testing.sandboxes import web

STARTS = 40
"""Starts that a median is taken over."""

_CASES = {"true": "`/bin/true`", "request": "A shell that calls an API, through the key's proxy"}
_REQUEST = """exec 3<>/dev/tcp/127.0.0.1/${URL##*:}
printf 'GET / HTTP/1.1\\r\\nHost: a\\r\\nx-api-key: %s\\r\\n\\r\\n' $KEY >&3
read -r _ status _ <&3; test $status = 200"""


async def _timed(argv: list[str], env: dict[str, str], needs: Needs | None = None) -> float:
    began, cwd, start = time.perf_counter(), os.getcwd(), spawn
    async with AsyncExitStack() as stack:
        if needs:
            inside = await confine(Sandbox(), cwd, env, needs)
            start = (await stack.enter_async_context(aclosing(inside))).spawn
        child = await start(argv, cwd=cwd, env=env)
        status, took = await child.wait(), time.perf_counter() - began
        await child.kill()
    expect(f"the exit status, after {child.stderr_tail!r}", status, 0)
    return took


async def starts(case: str) -> Figures:
    """Plain and confined starts take turns, so that both meet the same load."""
    with web() as (port, _):
        url, argv, needs = f"http://127.0.0.1:{port}", ["/bin/true"], Needs()
        if case == "request":
            argv, needs = (
                ["bash", "-c", _REQUEST],
                Needs(apis=(Api(url, "dummy-key", "x-api-key"),)),
            )
        env = environment(os.getcwd(), extra={"URL": url, "KEY": "dummy-key"})
        pairs = [(await _timed(argv, env), await _timed(argv, env, needs)) for _ in range(STARTS)]
    plain, confined = map(statistics.median, zip(*pairs, strict=True))
    return {"plain": plain, "confined": confined, "added": confined - plain}


def sandbox() -> None:
    with open_lab() as lab:
        found = {title: lab.measure("sandbox", "starts", case) for case, title in _CASES.items()}
    keys = "plain", "confined", "added"
    rows = [[title, *(amount(each[key], "ms") for key in keys)] for title, each in found.items()]
    show(["Time from start to exit of", *map(str.title, keys)], rows)
