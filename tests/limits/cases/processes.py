"""Children, and managed processes with their logs."""

import os
import sys

from tests.limits.case import KIB, MIB, Case, agent_of
from turnkit.plugins import ProcessTools
from turnkit.process import spawn
from turnkit.process.managed import Processes
from turnkit.testing import Use


async def line_of_output(size):
    argv = ["sh", "-c", f"head -c {size} /dev/zero; echo"]
    child = await spawn(argv, cwd=".", env=os.environ)
    try:
        return f"{len((await child.read_lines())[0])} bytes"
    finally:
        await child.kill()


async def unread_input(size):
    child = await spawn(["sleep", "60"], cwd=".", env=os.environ)
    try:
        for _ in range(size // MIB):
            child.write(bytes(MIB))
        return "Written."
    finally:
        await child.kill()


async def stderr(size):
    child = await spawn(["sh", "-c", f"head -c {size} /dev/zero >&2"], cwd=".", env=os.environ)
    await child.wait()
    await child.kill()
    return f"{len(child.stderr_tail) == size=}"


async def output_of(command, **options):
    async with Processes() as processes:
        await processes.start("a", command, **options)
        async for _ in processes.follow("a"):
            pass
        return processes.get("a"), await processes.logs("a")


async def log(size, **options):
    _, kept = await output_of(f"head -c {size} /dev/zero", **options)
    return "whole" if len(kept) == size else f"{2 * MIB <= len(kept) <= 4 * MIB=}"


async def log_with_secret(size):
    """Each small piece of output could be where the secret starts."""
    program = "import os, time\nfor _ in range(200): os.write(1, bytes(60_000)); time.sleep(0.001)"
    argv = [sys.executable, "-c", program + "\nprint(os.environ['KEY'])"]
    _, kept = await output_of(argv, env={"KEY": os.urandom(size // 2).hex()})
    return kept[-20:]


async def secret(missing):
    _, kept = await output_of("echo $KEY", env={"KEY": "x" * max(16 - missing, 1)})
    return kept


async def ready_text(size):
    command = f"head -c {size} /dev/zero | tr '\\0' x; echo listening; sleep 60"
    async with Processes() as processes:
        return (await processes.start("a", command, ready="listening")).state


async def restarts(failures):
    command = f"echo >> runs; test $(wc -l < runs) -gt {failures}"
    process, _ = await output_of(command, restart="on-failure", backoff=0)
    return f"{process.state}: {process.reason}"


async def in_a_folder(count):
    async with Processes() as processes:
        for number in range(count):
            await processes.start(str(number), "sleep 600", restart="always")
        return f"{len(await processes.list())} listed"


async def log_in_a_result(size):
    command = f"head -c {size - 4} /dev/zero | tr '\\0' x; printf done; sleep 60"
    steps = Use("start_process", name="a", command=command, ready_text="done")
    async with agent_of(steps, Use("process_logs", name="a"), hooks=[ProcessTools()]) as (
        agent,
        model,
    ):
        await agent.run("Go.")
        return f"{len(model.requests[-1].results[-1]) == size=}"


async def wait_for_readiness(seconds):
    step = Use("start_process", name="a", command="sleep 60", timeout=seconds)
    async with agent_of(step, hooks=[ProcessTools()]) as (agent, model):
        await agent.run("Go.")
        return model.requests[-1].results[0]


CASES = {
    "process: line": Case(line_of_output, 64 * MIB, r"^\d+ bytes", "ProtocolError"),
    "process: input": Case(unread_input, 128 * MIB, "Written", "ProtocolError", margin=2 * MIB),
    "process: stderr": Case(stderr, 8 * KIB, "True", "False"),
    "process: huge stderr": Case(stderr, 1024 * MIB, "False", heavy=True, memory=50),
    "managed: log": Case(log, 4 * MIB, "whole", "True", True),
    "managed: huge log": Case(log, 1024 * MIB, "True", heavy=True, memory=50),
    "managed: long secret": Case(log_with_secret, 100_000, "redacted", heavy=True),
    "managed: short secret": Case(secret, 8, "redacted", "^x+$", True),
    "managed: ready text": Case(ready_text, 128 * MIB, "running", heavy=True),
    "managed: restarts": Case(restarts, 10, "^exited", "^failed.*after 10 restarts", True),
    "managed: in a folder": Case(in_a_folder, 64, r"^\d+ listed", "has 64 processes", True),
    "managed: log in a result": Case(log_in_a_result, 32_768, "True", "False", True),
    "managed: wait": Case(wait_for_readiness, 600, "running", "<= 600", True),
}
