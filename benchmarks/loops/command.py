"""`turnkit run` with this process's arguments, for a turn that reads a file nine times."""

import json
import os
import sys

from benchmarks import job
from benchmarks.loops.base import MODEL
from turnkit.app.main import main

if __name__ == "__main__":
    model = ["-m", MODEL, "--base-url", job.endpoint()["base_url"]]
    with open(f"{os.environ['TMPDIR']}/printed", "w+") as sys.stdout:
        try:
            main(["run", *model, *sys.argv[1:], f"read {job.STEPS}"])
        except SystemExit as ending:
            job.expect("the exit status", ending.code or 0, 0)
        sys.stdout.seek(0)
        printed = sys.stdout.read()
    sys.stdout = sys.__stdout__
    job.expect("the answer was printed", job.answer(2 * job.STEPS - 1) in printed, True)
    print(json.dumps({"peak": job.memory()}))
