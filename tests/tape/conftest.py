import asyncio
import sys
import textwrap

import pytest

from turnkit.tape import Tapes


def store_url(request, kind):
    if kind == "postgres":
        return request.getfixturevalue("postgres_url")
    path = request.getfixturevalue("tmp_path") / "store"
    return "memory://" if kind == "memory" else f"{kind}:///{path}"


@pytest.fixture(params=["sqlite", "jsonl", "postgres"])
def shared_url(request):
    """Each store that several processes can use."""
    return store_url(request, request.param)


@pytest.fixture(params=["memory", "sqlite", "jsonl", "postgres"])
def url(request):
    return store_url(request, request.param)


@pytest.fixture
async def store(url):
    async with Tapes(url) as tapes:
        yield tapes.store


@pytest.fixture(params=["memory", "sqlite"])
async def tapes(request):
    """For logic above the store: one that answers at once, and one that does not."""
    async with Tapes(store_url(request, request.param)) as tapes:
        yield tapes


@pytest.fixture
async def spawn(tmp_path):
    """Run the body of an async function in another process, which never closes its `tapes`."""
    children = []

    async def spawn(url, body):
        program = (
            "import asyncio, sys\n"
            "from turnkit.core.errors import *\n"
            "from turnkit.tape import Tapes, keeper\n"
            "from turnkit.tape.records import *\n"
            "tapes = Tapes(sys.argv[1])\n"
            f"async def main():\n{textwrap.indent(textwrap.dedent(body), '    ')}\n"
            "asyncio.run(main())"
        )
        pipe = asyncio.subprocess.PIPE
        child = await asyncio.create_subprocess_exec(
            *(sys.executable, "-uc", program, url), stdout=pipe, env={"HOME": str(tmp_path)}
        )
        children.append(child)
        return child

    yield spawn
    for child in children:
        if child.returncode is None:
            child.kill()
        await child.communicate()
