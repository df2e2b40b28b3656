"""Config files."""

from tests.limits.case import KIB, MIB, Case, numbered, written
from turnkit.app.config import Secret, load
from turnkit.runtime.drivers.opencode import settings


def config(text):
    return f"{len(load(written('config.toml', text)).agents)} agents"


CASES = {
    "config: number": Case(
        lambda n: config(f"concurrency_limit = {'1' * n}"),
        500,
        "0 agents",
        "UsageError",
        margin=4000,
    ),
    "config: size": Case(lambda n: config("#" * n), MIB, "0 agents", "over the limit"),
    "config: agents": Case(
        lambda n: config("".join(numbered(n, '[agents.a{}]\nmodel="openai:m"\n'))), 500, "agents$"
    ),
    "config: nesting": Case(
        lambda n: config(f'[[plugins]]\nname="web"\noptions.a={"[" * n}{"]" * n}'),
        100,
        "0 agents",
        "too deeply",
        margin=400,
    ),
    "config: name": Case(
        lambda n: config(f'[agents.{"a" * n}]\nprovider="claude"'), 48, "1 agents", "up to 48"
    ),
    "config: secret": Case(
        lambda n: Secret(file=written("a", "x" * n)).reveal(), 64 * KIB, "^x+$", "over the limit"
    ),
    "opencode: config": Case(
        lambda n: str(settings.parse(settings.read(written("a", "/*" * (n // 2))))),
        MIB,
        "{}|Expecting",
        "has over",
        margin=2,
    ),
}
