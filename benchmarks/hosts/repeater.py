"""`python -m benchmarks.hosts.repeater CLI [ARGUMENT]...` runs a real CLI and relays its output.

A delta that reads `repeat:COUNT:SIZE:PACE` becomes that many copies of its frame, each with SIZE
characters of prose, PACE seconds apart. A real CLI writes deltas too slowly to make a burst.
"""

import re
import subprocess
import sys
import time

from benchmarks.job import pieces

_DELTA = re.compile(rb'"text_delta"|"item/agentMessage/delta"')
_ORDER = re.compile(rb"repeat:(\d+):(\d+):([\d.]+)")


def main() -> None:
    with (
        subprocess.Popen(sys.argv[1:], stdout=subprocess.PIPE) as cli,
        open(sys.stdout.fileno(), "wb", buffering=64 * 1024) as out,
    ):
        for line in cli.stdout:
            if _DELTA.search(line) and (order := _ORDER.search(line)):
                before, after, pace = line[: order.start()], line[order.end() :], float(order[3])
                for piece in pieces(int(order[1]), int(order[2])):
                    out.write(before + piece.encode() + after)
                    if pace:
                        out.flush()
                        time.sleep(pace)
            else:
                out.write(line)
            out.flush()
    sys.exit(cli.returncode)


if __name__ == "__main__":
    main()
