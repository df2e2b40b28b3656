"""The model's side of each job. A prompt names its job, so the script keeps no state."""

from benchmarks import job
from benchmarks.loops.tools import CALLS, log
from turnkit.testing import Output, Read, Request, Say, Shell, Step, Use

NOTES = "The parser skips blank lines.\n"
"""The text of notes.txt in the folder where contenders run."""

# A child, a background child, one in a session of its own, and one whose parent has gone.
_FAMILY = "sleep 601 & setsid sleep 602 & (setsid sleep 603 &); sleep 604"


def reply(request: Request) -> Step:
    match request.prompt.strip().strip('"').split():  # `opencode run` quotes its prompt.
        case ["work", steps]:
            return _work(request, int(steps))
        case ["call", steps]:
            return _work(request, int(steps), wrapped=True)
        case ["delegate", count]:
            if request.step:
                job.expect("the colleague answered", job.answer(3) in request.results[-1], True)
            more = request.step < int(count)
            return Use("colleague", prompt="work 2") if more else _answer(request)
        case ["fill", count]:
            return Output(job.findings(int(count)))
        case ["read", steps]:
            if request.step:
                job.expect("notes.txt was read", NOTES.strip() in request.results[-1], True)
            return Read("notes.txt") if request.step < int(steps) - 1 else _answer(request)
        case ["offer", count]:
            job.expect("tools on offer", len(request.tools), int(count))
            return _work(request, 2)
        case ["look", count]:
            job.expect("images", request.images, int(count))
            return _work(request, 2)
        case ["fan", count]:
            if not request.step:
                return [Use("add", a=n, b=1) for n in range(int(count))]
            job.expect("the sums", sorted(map(int, request.results)), [*range(1, int(count) + 1)])
            return _answer(request)
        case ["dump", size]:
            if not request.step:
                return Use("dump", size=int(size))
            shown, whole = request.results[-1], log(int(size))
            job.expect("the log's ends", (shown[:99], shown[-99:]), (whole[:99], whole[-99:]))
            return _answer(request)
        case ["repeat", *_]:
            return Say(request.prompt, chunk=job.DELTA)
        case ["say", deltas, pace]:
            return Say(job.prose(int(deltas)), chunk=job.DELTA, pace=float(pace))
        case ["report", sections]:
            return Say(job.report(int(sections)), chunk=job.DELTA)
        case ["echo", text]:
            return text
        case ["spawn"]:
            return Shell(_FAMILY)
    raise ValueError(f"no such job: {request.prompt!r:.200}")


def _work(request: Request, steps: int, wrapped: bool = False) -> Step:
    """`wrapped`: a host may put each result in a form of its own, as for an MCP tool."""
    if request.step:
        _, _, result = CALLS[(request.step - 1) % len(CALLS)]
        shown = request.results[-1]
        job.expect("the tool's result", result if wrapped and result in shown else shown, result)
    if request.step == steps - 1:
        return _answer(request)
    name, arguments, _ = CALLS[request.step % len(CALLS)]
    return Use(name, **arguments)


def _answer(request: Request) -> Step:
    shown = sum(item.kind != "system" and item.text != "" for item in request.history)
    return Say(job.answer(shown), chunk=job.DELTA)
