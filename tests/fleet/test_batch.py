import asyncio
import io
import json
import shutil
import subprocess
import time
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from uuid import uuid4

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import turnkit as tk
from turnkit.fleet.batch import Job, attempts, read_jobs, run_batch, runner
from turnkit.fleet.temporal import Temporal, Worker
from turnkit.plugins import Workspace
from turnkit.testing import Fail, Hang, Output, Shell, Use, Write


@pytest.fixture
def jobs(tmp_path):
    def make(*names):
        for name in names:
            (tmp_path / name).mkdir(parents=True, exist_ok=True)
        return [Job(f"Do {name}", name) for name in names]

    return make


@pytest.fixture
def agent(build, sqlite_url):
    """Each has a connection of its own to one store, as if in another process."""
    return lambda **options: build(store=sqlite_url, **options).agent


@pytest.fixture
def coder(agent):
    return agent(hooks=[Workspace()], policy=tk.Policy("full"))


def statuses(report):
    return [job.status for job in report.jobs]


def asked(model):
    return [request.prompt.rpartition("Do ")[2] for request in model.requests if not request.step]


def git(cwd, line):
    identity = 'git() { command git -c user.name=a -c user.email=a@example.com "$@"; }; '
    subprocess.run(identity + line, shell=True, cwd=cwd, check=True, capture_output=True)


class Crowd:
    """A tool that sees who is at work, and holds the first `size` until they all are."""

    def __init__(self, size):
        self.size, self.inside, self.seen, self.full = size, [], [], asyncio.Event()

    async def work(self, ctx: tk.Context) -> str:
        """Work."""
        self.inside.append(ctx.cwd)
        self.seen.append(list(self.inside))
        if len(self.inside) >= self.size:
            self.full.set()
        await self.full.wait()
        await asyncio.sleep(0.03)  # Room for one more to come in, if anything would let it.
        self.inside.remove(ctx.cwd)
        return "Worked."

    @staticmethod
    def reply(request):
        return "Done." if request.step else Use("work")


async def test_one_failure_stops_nothing_and_is_retried_only_on_request(agent, model, jobs):
    @dataclass
    class Count:
        n: int

    model.play(otherwise=lambda r: Fail(400, "No.") if r.prompt == "Do b" else Output({"n": 3}))
    first = await run_batch(agent(), jobs("a", "b", "c"), name="n", output=Count)
    assert statuses(first) == ["completed", "failed", "completed"]
    assert (first.completed, first.halted, first.usage.total_tokens) == (False, None, 220)
    assert json.loads(tk.to_json(first))["jobs"][0]["output"] == {"n": 3}

    again = await run_batch(agent(), jobs("d", "c", "b", "a"), name="n", output=Count)
    assert [job.earlier for job in again.jobs] == [False, True, True, True]
    assert [job.output for job in again.jobs] == [Count(3), Count(3), None, Count(3)]
    assert sorted(asked(model)) == ["a", "b", "c", "d"]

    retried = await run_batch(agent(), jobs("a", "b"), name="n", output=Count, retry=True)
    assert retried.completed
    assert [job.turns for job in retried.jobs] == [1, 2]
    await run_batch(agent(), jobs("a"), name="afresh", output=Count)
    assert asked(model)[4:] == ["b", "a"]


async def test_concurrency_is_reached_and_never_passed(agent, model, jobs):
    model.play(otherwise=(crowd := Crowd(3)).reply)
    worker = agent(tools=[crowd.work])
    assert (await run_batch(worker, jobs(*"abcdefg"), name="n", concurrency=3)).completed
    assert max(map(len, crowd.seen)) == 3
    assert len(await worker.tapes.list()) == 7


@pytest.mark.parametrize(
    ("policy", "options", "most"),
    [
        (tk.Policy("plan"), {}, 3),
        (tk.Policy("full"), {"share_folders": True}, 3),
        (tk.Policy("plan"), {"share_folders": False}, 1),
        (tk.Policy("plan", allow=["edit(notes/**)"]), {}, 1),
    ],
)
async def test_jobs_share_a_folder_if_they_only_read_or_are_told_to(
    agent, model, repo, policy, options, most
):
    model.play(otherwise=(crowd := Crowd(most)).reply)
    worker, four = agent(tools=[crowd.work], policy=policy), [Job(each, repo) for each in "abcd"]
    report = await run_batch(worker, four, name="n", concurrency=3, **options)
    assert max(map(len, crowd.seen)) == most
    assert {(job.status, job.by_git) for job in report.jobs} == {("completed", most == 1)}


async def test_two_hosts_that_share_a_folder_repeat_no_job(agent, model):
    model.play(otherwise="Done.")
    six = [Job("Do a")] * 6
    reports = await asyncio.gather(
        *(run_batch(agent(), six, name="n", share_folders=True) for _ in range(2))
    )
    assert [statuses(report) for report in reports] == [["completed"] * 6] * 2
    assert len(model.requests) == 6


async def test_each_copy_of_a_job_runs_once(agent, model, jobs):
    model.play("One.", "Two.", "Other.", "Three.")
    await run_batch(agent(), jobs("a", "a"), name="n")
    report = await run_batch(agent(), [Job("Do more", "a"), *jobs("a", "a", "a")], name="n")
    assert [job.text for job in report.jobs] == ["Other.", "One.", "Two.", "Three."]


async def test_a_jobs_bookkeeping_is_no_event(agent, model, repo):
    model.play("Done.")
    [job] = (await run_batch(worker := agent(), [Job("A", repo)], name="n")).jobs
    kinds = [entry.kind for entry in await worker.tapes.read(job.tape)]
    assert (kinds[0], kinds[-1], "event" in kinds) == ("job_before", "job_after", False)


async def test_two_hosts_repeat_no_job_and_never_share_a_folder(agent, model, jobs, tmp_path):
    model.play(otherwise=(crowd := Crowd(2)).reply)
    both = [*jobs("a", "a/inner", "b", "c"), Job("Do more", "a"), Job("Do also", "a")]
    reports = await asyncio.gather(
        *(run_batch(agent(tools=[crowd.work]), each, name="n") for each in (both, both[::-1]))
    )
    assert all(report.completed for report in reports)
    assert len(crowd.seen) == 6
    assert max(sum(cwd.startswith(f"{tmp_path}/a") for cwd in now) for now in crowd.seen) == 1


async def test_cancelling_leaves_its_own_turns_resumable_and_others_alone(agent, model, jobs):
    model.play(otherwise=Hang())
    worker = agent()
    other = await worker.start("Do other")
    late, cut = jobs("a")[0], Job("Do cut", "a")
    running = asyncio.create_task(run_batch(worker, [cut], name="n"))
    await model.requested(2)
    running.cancel()
    await asyncio.wait([running])
    assert [turn.id for turn in worker.turns] == [other.id]

    model.play(otherwise="Done.")
    report = await run_batch(agent(), [late, cut], name="n")
    assert [(job.status, job.turns) for job in report.jobs] == [("completed", 1)] * 2
    assert asked(model)[2:] == ["cut", "a"]


async def test_a_callback_that_raises_ends_the_batch_and_loses_nothing(coder, model, jobs):
    async def progress(job):
        if job.call:
            raise KeyError(job.call.kind)

    model.play(Write("x", "1"), Hang())
    with pytest.raises(KeyError, match="edit"):
        await run_batch(coder, jobs("a"), name="n", progress=progress)
    model.play(otherwise="Done.")
    [job] = (await run_batch(coder, jobs("a"), name="n")).jobs
    assert (job.status, job.turns) == ("completed", 1)


@pytest.mark.parametrize("failure", [Fail.bad_key(), Fail.quota()], ids=["key", "quota"])
async def test_a_cause_that_all_share_halts_the_batch_until_next_time(agent, model, jobs, failure):
    model.play("Done.", otherwise=failure)
    report = await run_batch(agent(), jobs(*"abcd"), name="n", concurrency=1)
    assert statuses(report) == ["completed", "stopped", "queued", "queued"]
    assert report.halted == report.jobs[1].error
    model.play(otherwise="Done.")
    assert (await run_batch(agent(), jobs(*"abcd"), name="n")).completed


async def test_many_failures_in_a_row_halt_the_batch(agent, model, jobs):
    model.play(otherwise=Fail(404, "No such model."))
    report = await run_batch(agent(), jobs(*"abcdefghijkl"), name="n", concurrency=1)
    assert Counter(statuses(report)) == {"failed": runner.MAX_FAILURES, "queued": 2}
    assert "No such model." in report.halted.message


async def test_progress_must_be_async(agent, model, jobs):
    with pytest.raises(tk.UsageError, match="progress is not an async function"):
        await run_batch(agent(), jobs("a"), name="n", progress=print)
    assert not model.requests


async def test_the_budget_is_shared_and_survives_a_restart(agent, model, jobs):
    model.play(otherwise="Done.")

    async def run(tokens):
        budget = tk.Budget(tokens=tokens)
        return await run_batch(agent(), jobs(*"abcd"), name="n", concurrency=1, budget=budget)

    for _ in range(2):
        report = await run(220)
        assert statuses(report) == ["completed", "completed", "queued", "queued"]
        assert (report.halted.code, len(model.requests)) == ("budget_exceeded", 2)
    assert statuses(await run(250))[2:] == ["stopped", "queued"]
    assert (await run(1000)).completed


async def test_a_rate_limit_holds_every_job_back_and_fails_none(coder, model, jobs, monkeypatch):
    monkeypatch.setattr("turnkit.chat.model.MAX_DELAY", 0.01)  # The turn itself does not wait.
    monkeypatch.setattr(attempts, "FIRST_PAUSE", 0)
    seen = []

    async def progress(job):
        seen.append((job.status, time.time()))

    model.play(Write("x", "1"), Fail.rate_limit(0.4), otherwise="Done.")
    began = time.time()
    report = await run_batch(coder, jobs("a", "b"), name="n", concurrency=1, progress=progress)
    assert [(job.turns, job.changed) for job in report.jobs] == [(2, ("x",)), (1, ())]
    assert report.completed
    assert model.requests[2].results, "the new turn knows what the first did"
    paused = [status for status, _ in seen].index("paused")
    assert all(moment >= began + 0.4 for _, moment in seen[paused + 1 :])


async def test_a_rate_limit_narrows_the_batch_and_successes_widen_it():
    pace, inside = runner.Pace(4), []

    async def enter():
        async with pace.slot():
            inside.append(asyncio.current_task())
            await asyncio.Event().wait()

    pace.slow_down(time.time() + 0.2)
    pace.slow_down(time.time() + 0.2)
    tasks = [asyncio.create_task(enter()) for _ in range(6)]
    for expected in (2, 4):
        while len(inside) < expected:  # noqa: ASYNC110
            await asyncio.sleep(0.01)
        await asyncio.sleep(0.02)
        assert len(inside) == expected
        pace.speed_up()
        inside[0].cancel()
    for task in tasks:
        task.cancel()


async def test_an_endless_rate_limit_halts_the_batch(agent, model, jobs, monkeypatch):
    monkeypatch.setattr(attempts, "MAX_PAUSE", 0.001)
    model.play(otherwise=Fail.rate_limit(86_400))
    report = await run_batch(agent(), jobs("a", "b"), name="n", concurrency=1)
    assert statuses(report) == ["stopped", "queued"]
    assert (report.halted.code, report.jobs[0].turns) == ("rate_limited", runner.MAX_RATE_LIMITS)


async def test_a_waiting_job_keeps_its_folder_and_goes_on_once_decided(agent, model, jobs):
    model.play(otherwise=lambda r: Shell("touch x") if r.prompt == "Do a" and not r.step else "Ok.")
    worker, three = agent(hooks=[Workspace()]), [*jobs("a", "b"), Job("Do more", "a")]
    report = await run_batch(worker, three, name="n", interactions=tk.Defer())
    assert statuses(report) == ["waiting", "completed", "queued"]
    await worker.tapes.decide(report.jobs[0].pending[0].id, tk.Allow(), by="ops")
    assert (await run_batch(worker, three, name="n", interactions=tk.Defer())).completed


async def test_a_folder_that_goes_meanwhile_fails_its_job_alone(agent, model, jobs, tmp_path):
    model.play(lambda _: shutil.rmtree(tmp_path / "b") or "Done.", "Done.")
    report = await run_batch(agent(), jobs(*"abc"), name="n", concurrency=1)
    assert statuses(report) == ["completed", "failed", "completed"]


async def test_changes_are_the_jobs_own_however_it_made_them(coder, model, repo):
    git(repo, "for f in same gone mode dirty undone; do echo 1 >$f; done; echo log >.gitignore")
    git(repo, "git add -A; git commit -qm 1; echo 2 | tee dirty undone scrap; mkdir sub")
    line = (
        "echo 42 >app.py; git -c user.name=a -c user.email=a@example.com commit -qm 2 app.py; "
        "rm gone; chmod +x mode; touch -d yesterday same log; echo 1 >undone; ln -s same 'ü n'"
    )
    model.play(Shell(line), "Done.", Shell("touch new ../outside"), "Done.")
    whole, part = (await run_batch(coder, [Job("A", repo), Job("B", repo / "sub")], name="n")).jobs
    assert (whole.changed, whole.by_git) == (("app.py", "gone", "mode", "undone", "ü n"), True)
    assert part.changed == ("new",)


async def test_nothing_that_a_repository_names_is_run_to_find_changes(coder, model, repo):
    git(repo, "echo '* filter=f diff=d' >.gitattributes; git add -A; git commit -qm 1")
    (trap := repo / ".git/hooks/post-index-change").write_text(f"#!/bin/sh\n: >{repo}/../ran\n")
    trap.chmod(0o755)
    for key in ("core.fsmonitor", "filter.f.clean", "filter.f.process", "diff.d.textconv"):
        git(repo, f"git config {key} {trap}")
    # An index no newer than its files makes git compare their content.
    git(repo, "git config filter.f.required true; touch -d 2001-01-01 .git/index")
    model.play(Shell("echo 1 >new"), "Done.")
    [job] = (await run_batch(coder, [Job("A", repo)], name="n")).jobs
    assert (job.changed, job.by_git) == (("new",), True)
    assert not (repo.parent / "ran").exists()
    git(repo, "git status || true")
    assert (repo.parent / "ran").exists()


async def test_every_bad_job_is_named_before_any_starts(agent, model, jobs):
    bad = [*jobs("a"), Job("Do", "missing"), Job(" ", "a"), Job("Do", "\0")]
    with pytest.raises(tk.UsageError, match=r"job 2: .*missing.*job 3: .*job 4: "):
        await run_batch(agent(), bad, name="n")
    with pytest.raises(tk.UsageError, match="price"):
        await run_batch(agent(name="openai:unheard"), jobs("a"), name="n", budget=tk.Budget(cost=1))
    assert not model.requests


@pytest.mark.parametrize("ending", [b"\n", b"\r\n", b"\r"])
def test_blank_lines_count_in_a_jobs_line_number(ending):
    lines = [b"", b' {"prompt": "a"}', b"\t", b"", b'{"prompt": "b"} ', b'{"prompt": "c"}']
    assert [job.line for job in read_jobs(io.BytesIO(ending.join(lines)))] == [2, 5, 6]


def test_each_bad_line_is_named():
    lines = b'{"prompt": "a"}\n\n{"promt": "a"}\n{"prompt": 1}\n{"prompt": "a"},\n'
    with pytest.raises(tk.UsageError, match=r"^line 3: .*promt.*line 4: .*str.*line 5: "):
        read_jobs(io.BytesIO(lines))


@settings(derandomize=True, max_examples=50, deadline=None)
@given(st.lists(st.text()), st.sampled_from(["\n", "\r\n", "\r", "\n \n"]), st.booleans())
def test_a_jobs_file_reads_the_same_however_it_was_saved(prompts, ending, bom):
    text = ending.join(json.dumps({"prompt": each}, ensure_ascii=False) for each in prompts)
    data = text.encode("utf-8-sig" if bom else "utf-8")
    assert read_jobs(io.BytesIO(data)) == [Job(each) for each in prompts]


async def test_on_workers_a_cancelled_batch_goes_on_and_is_collected_later(
    build, postgres_url, temporal_server, model, repo
):
    temporal, let_go = Temporal(temporal_server.address), asyncio.Event()

    async def work(ctx: tk.Context) -> str:
        """Work."""
        began.set()
        await let_go.wait()
        return str(Path(ctx.cwd, "made").write_text("1"))

    began, name = asyncio.Event(), f"agent-{uuid4().hex}"
    caller, there = (build(store=postgres_url, tools=tools).agent for tools in ([], [work]))
    for each in (caller, there):
        each.name = name
        temporal.adopt(each)
    model.play(Use("work"), "Done.")
    async with Worker(temporal, there):
        running = asyncio.create_task(run_batch(caller, [Job("A", repo)], name=name))
        await began.wait()
        running.cancel()
        await asyncio.wait([running])
        let_go.set()
        [job] = (await run_batch(caller, [Job("A", repo)], name=name)).jobs
    assert (job.status, job.turns, job.changed) == ("completed", 1, ("made",))
