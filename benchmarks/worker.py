"""`python -m benchmarks.worker MODULE FUNCTION [ARGUMENT]...` runs a measure in its own process."""

import asyncio
import json
import sys
from importlib import import_module

if __name__ == "__main__":
    _, module, function, *arguments = sys.argv
    figures = asyncio.run(getattr(import_module(module), function)(*arguments))
    print(f"\n{json.dumps(figures)}")
