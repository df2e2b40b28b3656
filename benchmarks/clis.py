"""turnkit as the host of a coding CLI, beside each vendor's SDK and the bare CLI."""

import shlex
import sys

from benchmarks.lab import CLIS, ROOT, ROUNDS, Figures, Lab, best, open_lab
from benchmarks.table import Row, amount, compare, ratio, show, verdict

SDKS = {"claude": "claude-agent-sdk", "codex": "openai-codex"}
COLD_LAG = 0.030
"""Seconds that a cold turn may be behind the bare CLI."""
CANCEL_TIME = 0.5
GROWTH = 30e6

_IMPORTS = {
    "turnkit": "import turnkit as tk; r = tk.Runtime(); r.agent('claude'); r.agent('codex')",
    "claude-agent-sdk": "import claude_agent_sdk as sdk; sdk.ClaudeSDKClient()",
    "openai-codex": "import openai_codex as sdk; sdk.AsyncCodex()",
}
_TIMED = """
import time; began = time.process_time()
{}
print('{{"cpu": %f}}' % (time.process_time() - began))
"""


def _race(
    lab: Lab, measure: str, provider: str, *others: str, rounds: int = ROUNDS, repeat: bool = False
) -> dict[str, Figures]:
    """turnkit, the vendor's SDK if it has one, and `others`, all on the same executable."""
    executable = CLIS / provider
    if repeat:
        repeater = [sys.executable, "-m", "benchmarks.hosts.repeater", str(executable)]
        executable = lab.folder / provider
        command = shlex.join(["env", f"PYTHONPATH={ROOT}", *repeater])
        executable.write_text(f'#!/bin/sh\nexec {command} "$@"\n')
        executable.chmod(0o755)
    hosts = filter(None, ("turnkit", SDKS.get(provider), *others))
    return best(
        hosts,
        lambda host: lab.measure("hosts.measures", measure, host, provider, executable),
        rounds,
    )


def deltas() -> None:
    rows = [Row("Burst", "burst", "µs", times=6), Row("Paced", "paced", "µs", times=2)]
    with open_lab() as lab:
        for provider in SDKS:
            results = _race(lab, "deltas", provider, repeat=True)
            compare(f"Host CPU per delta of `{provider}`", results, rows)


def imports() -> None:
    with open_lab() as lab:
        results = best(
            _IMPORTS, lambda name: lab.python("-c", _TIMED.format(_IMPORTS[name])), ROUNDS + 2
        )
    compare("Host CPU for", results, [Row("Import, up to a usable runtime", "cpu", "ms", times=6)])


def cancel() -> None:
    rows = []
    with open_lab() as lab:
        for provider in (*SDKS, "opencode"):
            for host, found in _race(lab, "cancel", provider, rounds=1).items():
                met = found.get("empty", CANCEL_TIME) < CANCEL_TIME
                target = verdict(f"under {CANCEL_TIME} s, none", met) if host == "turnkit" else ""
                empty = amount(found["empty"], "ms") if "empty" in found else "no"
                times = amount(found["returned"], "ms"), empty
                rows.append([f"`{provider}`", host, *times, f"{found['survivors']} of 4", target])
    show(["CLI", "Host", "Cancel returns", "Tree is empty", "Survivors", "Target"], rows)


def memory() -> None:
    rows = []
    with open_lab() as lab:
        for provider, sdk in SDKS.items():
            results = _race(lab, "flood", provider, rounds=1, repeat=True)
            own, peer = results["turnkit"]["growth"], results[sdk]["growth"]
            target = verdict(f"under {GROWTH / 1e6:g} MB", own < GROWTH)
            rows.append([f"`{provider}`", amount(own, "MB"), amount(peer, "MB"), target])
    show(["Host memory growth, 1 GiB into a slow sink", "turnkit", "Vendor's SDK", "Target"], rows)


def warm() -> None:
    with open_lab() as lab:
        for provider in (*SDKS, "opencode"):
            rounds = 4 * ROUNDS if provider in SDKS else ROUNDS  # OpenCode is slow to start.
            _show_warm(provider, _race(lab, "first_delta", provider, "bare", rounds=rounds))


def _show_warm(provider: str, results: dict[str, Figures]) -> None:
    own, bare = results["turnkit"], results["bare"]["cold"]
    vendor = SDKS.get(provider, "`opencode run`")
    theirs = results.get(vendor, results["bare"])
    lag = own["cold"] - bare
    behind = verdict(f"at most {COLD_LAG * 1000:+g} ms", lag <= COLD_LAG)

    def row(title: str, key: str, times: float | None) -> list[str]:
        sooner = ratio(theirs["cold"], own[key], times)
        return [title, amount(own[key], "ms"), amount(theirs.get(key), "ms"), *sooner]

    show(
        [f"First delta of `{provider}`", "turnkit", vendor, "Their cold / turnkit", "Target"],
        [
            [*row("Cold", "cold", None)[:-1], f"{lag * 1000:+.0f} ms on the bare CLI; {behind}"],
            row("Prewarmed", "prewarmed", 3 if provider in SDKS else 1.5),
            row("Follow-up", "follow-up", 5),
        ],
    )
