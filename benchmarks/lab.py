"""Runs contenders, each in a fresh process, against a scripted model in this one."""

import compileall
import json
import os
import resource
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from benchmarks import script
from benchmarks.tls import relay
from turnkit.testing import ScriptedModel

ROOT = Path(__file__).resolve().parent.parent
CLIS = ROOT / ".tools/node_modules/.bin"

ROUNDS = max(1, int(os.environ.get("ROUNDS", "3")))
"""Times that each contender runs, unless a group says otherwise."""
RUN_TIMEOUT = 180
"""Seconds for one process."""

Figures = dict[str, float]

_SETTINGS = {
    # As long as real keys, so that turnkit's redaction has its usual work.
    "OPENAI_API_KEY": "sk-proj-" + "dummy0" * 26,
    "ANTHROPIC_API_KEY": "sk-ant-api03-" + "dummy" * 19,
    "AGNO_TELEMETRY": "false",
    "LANGSMITH_TRACING": "false",
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "PYDANTIC_AI_NO_BANNER": "1",
    "PYDANTIC_AI_NO_VERSION_CHECK": "1",
}


class Lab:
    """A scratch repository and home, and an environment built from nothing."""

    def __init__(self, folder: Path, model: ScriptedModel) -> None:
        self.folder, self._model, self._repo = folder, model, folder / "repo"
        node = shutil.which("node")  # Codex's launcher needs it.
        path = [str(CLIS), *([os.path.dirname(node)] if node else []), os.defpath]
        self._env = {"PATH": os.pathsep.join(path), "PYTHONPATH": str(ROOT), "LANG": "C.UTF-8"}
        for provider in ("claude", "codex", "opencode", "embedded"):
            self._env |= model.env(provider, folder / "home")
        self._env |= _SETTINGS | {"TMPDIR": str(folder)}
        subprocess.run(["git", "init", "-q", self._repo], env=self._env, check=True)
        (self._repo / "notes.txt").write_text(script.NOTES)

    @contextmanager
    def tls(self) -> Iterator[None]:
        """Also serve the model at `TLS_BASE_URL`, with a certificate that contenders trust."""
        with relay(self._model.url, self.folder) as (url, certificate):
            self._env |= {
                "TLS_BASE_URL": f"{url}/v1",
                "TLS_API_KEY": _SETTINGS["OPENAI_API_KEY"],
                "SSL_CERT_FILE": certificate,
            }
            yield

    def measure(self, module: str, function: str, *arguments: object) -> Figures:
        """What an async function of `benchmarks.<module>` returns."""
        return self.python("-m", "benchmarks.worker", f"benchmarks.{module}", function, *arguments)

    def python(self, *arguments: object) -> Figures:
        """The JSON on a program's last line, with `process`: its CPU seconds from exec to exit."""
        before = _children_cpu()
        done = subprocess.run(
            [sys.executable, *map(str, arguments)],
            cwd=self._repo,
            env=self._env,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=RUN_TIMEOUT,
        )
        self._model.requests.clear()
        if done.returncode:
            raise SystemExit(f"{' '.join(map(str, arguments))} failed:\n{done.stderr[-4000:]}")
        return {**json.loads(done.stdout.splitlines()[-1]), "process": _children_cpu() - before}


@contextmanager
def open_lab() -> Iterator[Lab]:
    for sources in ("src", "benchmarks"):  # pip has compiled the peers.
        compileall.compile_dir(ROOT / sources, quiet=2)
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))  # A thousand turns, a socket each.
    with tempfile.TemporaryDirectory() as folder, ScriptedModel(otherwise=script.reply) as model:
        yield Lab(Path(folder), model)


def best(
    contenders: Iterable[str], run: Callable[[str], Figures], rounds: int = ROUNDS
) -> dict[str, Figures]:
    """The lowest of each figure. Contenders take turns, so that a busy spell hits them all."""
    lowest: dict[str, Figures] = {name: {} for name in contenders}
    for _ in range(rounds):
        for name, figures in lowest.items():
            for key, value in run(name).items():
                figures[key] = min(value, figures.get(key, value))
    return lowest


def _children_cpu() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime
