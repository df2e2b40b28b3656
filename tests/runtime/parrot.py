"""A CLI of a few lines and its driver: a user's own provider, and a way to misbehave on cue."""

import json
import sys

import turnkit as tk
from turnkit.runtime.driver import Command, Done, Driver, Gate, Provider, Ready
from turnkit.tape.records import Handle

PROGRAM = """
import json, os, sys, time
def send(**frame): print(json.dumps(frame), flush=True)
send(ready=str(os.getpid()))
for line in sys.stdin:
    exec(json.loads(line))
"""


class Parrot(Driver):
    """The prompt is Python, which the process runs."""

    provider = Provider(
        sys.executable,
        install="pip install parrot",
        login="parrot login",
        variables=("PARROT_*",),
        capabilities=tk.Capabilities(images=False, limits={"images": "It is blind."}),
    )

    def command(self, scratch):
        return Command([self.launch.executable, "-c", PROGRAM], self.launch.env, self.launch.cwd)

    def open(self):
        return ()

    def prompt(self, message):
        yield json.dumps(message.text).encode() + b"\n"

    def receive(self, line):
        match json.loads(line):
            case {"ready": pid}:
                yield Ready(Handle("parrot", pid))
            case {"text": text}:
                yield tk.TextDelta(text)
            case {"call": id}:
                yield Gate(tk.Call(id, "peck"), lambda verdict: ())
            case {"done": text}:
                yield tk.Message("assistant", text)
                yield Done()
            case frame:
                yield frame["missing"]
