import asyncio
import os
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from turnkit.core.errors import ProtocolError
from turnkit.process import pipes
from turnkit.process.child import STDERR_TAIL


async def all_lines(reader):
    lines = []
    while batch := await reader.read_lines():
        lines += batch
    return lines


async def all_pumped(reader):
    lines = []
    assert await reader.pump(lines.extend) is False
    return lines


either_way = pytest.mark.parametrize("collect", [all_lines, all_pumped])


@either_way
@settings(derandomize=True, max_examples=60, deadline=None, database=None)
@given(text=st.text("a \r\n\u2028\x85é"), size=st.integers(1, 7))
def test_lines_do_not_depend_on_how_the_bytes_arrive(collect, text, size):
    data = text.encode()

    async def run():
        read_end, write_end = os.pipe()
        output = pipes.Output(read_end)
        reading = asyncio.create_task(collect(output))
        for start in range(0, len(data), size):
            os.write(write_end, data[start : start + size])
            await asyncio.sleep(0)
        output.end()
        output.pipe.close()
        os.close(write_end)
        return await reading

    assert asyncio.run(run()) == [line for line in data.split(b"\n") if line.strip()]


@either_way
async def test_output_ends_with_the_program_though_a_grandchild_holds_the_pipe(folder, collect):
    child = await folder.bash("sleep 100 & seq 50000; printf last; echo why >&2; exit 3")
    assert await collect(child) == [b"%d" % n for n in range(1, 50001)] + [b"last"]
    assert (child.returncode, child.stderr_tail) == (3, "why\n")
    assert await child.read_lines() == []


async def test_output_ends_though_a_grandchild_floods_the_pipe(folder):
    child = await folder.bash("yes & read")
    assert b"y" in await child.read_lines()
    child.close_stdin()
    assert set(await all_lines(child)) <= {b"y"}


@either_way
async def test_a_line_may_reach_the_limit_but_not_pass_it(folder, collect):
    child = await folder.bash(f"head -c {pipes.MAX_LINE} /dev/zero; echo; echo next")
    assert [len(line) for line in await collect(child)] == [pipes.MAX_LINE, 4]
    child = await folder.bash(f"head -c {pipes.MAX_LINE + 1} /dev/zero; echo")
    with pytest.raises(ProtocolError, match="64 MiB"):
        await collect(child)


async def test_unread_output_makes_the_program_wait_and_is_not_lost(folder):
    child = await folder.spawn("head", "-c", "5000000", "/dev/zero")
    await folder.until(lambda: "pipe_w" in Path(f"/proc/{child.pid}/wchan").read_text())
    for _ in range(200):  # Each pass of the loop would read the pipe once more.
        await asyncio.sleep(0.0001)
    sizes = []
    while chunk := await child.read():
        sizes.append(len(chunk))
    assert sum(sizes) == 5_000_000
    assert max(sizes) <= 2 * pipes.MAX_UNREAD


async def test_a_cancelled_read_loses_nothing(folder):
    child = await folder.spawn("seq", "100000")
    lines = []
    while True:
        reading = asyncio.create_task(child.read_lines())
        for _ in range(1 + len(lines) % 2):
            await asyncio.sleep(0)
        reading.cancel()
        await asyncio.wait([reading])
        if not reading.cancelled():
            if not reading.result():
                break
            lines += reading.result()
    assert lines == [b"%d" % n for n in range(1, 100001)]


async def test_a_pump_stops_when_told_or_on_an_error_and_reading_goes_on(folder):
    child = await folder.spawn("cat")
    child.write(b"one\ntw")
    assert await child.pump(lambda lines: lines == [b"one"]) is True
    child.write(b"o\n")
    with pytest.raises(KeyError, match="two"):
        await child.pump(lambda lines: {}[lines[0]])
    child.write(b"three\n")
    assert await child.read_lines() == [b"three"]


async def test_a_second_reader_is_refused_and_a_kill_frees_the_first(folder):
    child = await folder.spawn("cat")
    reading = asyncio.create_task(child.read_lines())
    await asyncio.sleep(0)
    with pytest.raises(RuntimeError, match="another task"):
        await child.read()
    await child.kill()
    assert await reading == []


async def test_a_flood_on_stderr_is_drained_and_its_tail_kept(folder):
    child = await folder.bash("head -c 5000000 /dev/zero >&2; echo end >&2")
    assert await child.wait() == 0
    assert child.stderr_tail == "\0" * (STDERR_TAIL - 4) + "end\n"


async def test_stderr_can_be_merged(folder):
    child = await folder.bash("echo a; echo b >&2; echo c", merge_stderr=True)
    assert (await all_lines(child), child.stderr_tail) == ([b"a", b"b", b"c"], "")


async def test_input_larger_than_the_pipe_arrives_whole_before_the_close(folder):
    child = await folder.spawn("cat")
    lines = [b"a" * 3_000_000, b"b"]
    for line in lines:
        child.write(line + b"\n")
    child.close_stdin()
    child.write(b"late\n")
    assert await all_lines(child) == lines


async def test_writing_to_a_closed_pipe_is_silent(folder):
    child = await folder.bash("exec <&-; echo closed; sleep 100")
    await child.read_lines()
    child.write(b"x" * 1_000_000)
    await child.kill()
    child.write(b"x")
    assert child.returncode == -9


async def test_input_that_is_never_read_is_bounded(folder, monkeypatch):
    monkeypatch.setattr(pipes, "MAX_UNSENT", 1 << 20)
    child = await folder.spawn("sleep", "100")
    child.write(bytes(2 << 20))
    with pytest.raises(ProtocolError, match="unread"):
        child.write(b"x")
