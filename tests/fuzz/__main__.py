"""Feeds one of turnkit's parsers with mutations of real input, guided by coverage.

    pip install atheris
    python -m tests.fuzz TARGET [--seconds 60] [--replay FILE]

A target is a module here with `seeds()` and `check(data)`, or one of its variants. The input
for each different failure is saved, and the run goes on.
"""

import argparse
import importlib
import json
import os
import random
import sys
import tempfile
import time
import traceback
from pathlib import Path

import atheris

from tests.environment import bare_environment

TARGETS = {
    **dict.fromkeys(("claude", "codex", "opencode"), "drivers"),
    **dict.fromkeys(("completions", "responses", "messages", "events"), "wires"),
    **dict.fromkeys(("shell", "rules"), "policy"),
    **dict.fromkeys(("import", "jsonl"), "tapes"),
    "config": "config",
}
SLOW = 1.0
"""Seconds of CPU that no input of the seeds' size should need."""
ODD = [None, True, 0, -1, 2**63, 10**400, 1e308, float("nan"), "", "x", "\0", "\ud800", [], {}]


def places(value):
    """Each container below `value`, with one of its keys."""
    if isinstance(value, dict | list):
        for key in list(value) if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from places(value[key])


def mutate(data, max_size, seed):
    """Random bytes seldom leave JSON valid, so mostly change a line's values, or the order."""
    rng, lines = random.Random(seed), data.split(b"\n")
    at, other, choice = rng.randrange(len(lines)), rng.choice(lines), rng.random()
    if choice < 0.2:
        lines[at : at + rng.randrange(2)] = [other] * rng.randrange(2)
        return b"\n".join(lines)[:max_size]
    try:
        parent, key = rng.choice(list(places(frame := json.loads(lines[at]))))
        given = [within[name] for within, name in places(json.loads(other))]
    except (ValueError, IndexError, RecursionError):
        return atheris.Mutate(data, max_size)
    if choice < 0.3:
        return atheris.Mutate(data, max_size)
    if choice < 0.4:
        del parent[key]
    else:
        value = rng.choice(given if given and choice < 0.6 else ODD)
        parent[key] = rng.choice([value, value, value, [value], {key: value}])
    lines[at] = json.dumps(frame, separators=(",", ":")).encode()
    return b"\n".join(lines)[:max_size]


def fuzz(name, seconds):
    with atheris.instrument_imports(include=["turnkit"]):
        target = importlib.import_module(f"tests.fuzz.{TARGETS[name]}")
        seeds = list(target.seeds(name))
        for seed in seeds:
            target.check(name, seed)
    folder = Path(tempfile.mkdtemp(prefix=f"turnkit-fuzz-{name}-"))
    (corpus := folder / "corpus").mkdir()
    for number, seed in enumerate(seeds):
        (corpus / str(number)).write_bytes(seed)
    failures, runs, deadline = set(), 0, time.monotonic() + seconds

    def run(data):
        nonlocal runs
        runs, began = runs + 1, time.process_time()
        try:
            target.check(name, data)
            assert time.process_time() - began < SLOW, "it took too long"
        except Exception as error:
            frames = traceback.extract_tb(error.__traceback__)
            if (place := (type(error), frames[-1].filename, frames[-1].lineno)) not in failures:
                failures.add(place)
                (saved := folder / f"failure-{len(failures)}").write_bytes(data)
                print(saved, f"{error!r:.300}", *traceback.format_list(frames[-2:]), sep="\n")
                sys.stdout.flush()
        if time.monotonic() > deadline:
            print(f"{name}: {runs:,} inputs, {len(failures)} failures", flush=True)
            os._exit(bool(failures))  # libFuzzer does not return, and has no status for this.

    flags = [f"-max_len={2 * max(2048, *map(len, seeds))}", "-timeout=20", "-verbosity=0"]
    flags += [f"-artifact_prefix={folder}/"]
    atheris.Setup([sys.argv[0], *flags, str(corpus)], run, custom_mutator=mutate)
    atheris.Fuzz()


parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("target", choices=TARGETS)
parser.add_argument("--seconds", type=float, default=60)
parser.add_argument("--replay", type=Path, help="run this one input")
options = parser.parse_args()
with bare_environment():
    if options.replay:
        module = importlib.import_module(f"tests.fuzz.{TARGETS[options.target]}")
        module.check(options.target, options.replay.read_bytes())
    else:
        fuzz(options.target, options.seconds)
