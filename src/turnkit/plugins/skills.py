"""The plugin for Agent Skills: folders with a SKILL.md, listed in the prompt and read on demand."""

import base64
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import Annotated, Any

from msgspec import Meta

from turnkit.core.calls import Call
from turnkit.core.errors import UsageError
from turnkit.core.events import Notice
from turnkit.core.messages import Image
from turnkit.core.schema import ShapeError
from turnkit.core.value import to_json
from turnkit.plugins import files
from turnkit.policy.paths import is_secret
from turnkit.turn.context import Context
from turnkit.turn.hooks import Hooks
from turnkit.turn.options import folder
from turnkit.turn.threads import in_thread
from turnkit.turn.tools import FunctionTool, Tool, ToolError

FOLDERS = (".agents/skills", "~/.agents/skills")
"""Where skills are looked for by default. The first that has a name wins."""

MAX_SKILLS = 500
"""The skills that are listed."""

MAX_SKILL_BYTES = 256 * 1024
"""The size of one SKILL.md."""

MAX_NAME = 64
MAX_DESCRIPTION = 1024
"""The characters of a name and of a description, by the specification. More are cut off."""

MAX_LISTED_FILES = 200
"""The bundled files that are named when a skill is loaded."""

_INTRODUCTION = (
    "These skills hold instructions for particular tasks, one JSON object a line. When a task "
    "fits a description, call load_skill with the skill's name before you begin."
)
_FRONT_MATTER = re.compile(r"\s*---[ \t]*\n(.*?)^---[ \t]*$", re.DOTALL | re.MULTILINE)
_BARE_VALUE = re.compile(r"""^([\w-]+):[ \t]*(?![|>][+-]?\s*$|(["']).*\2\s*$)(\S.*)""", re.M)


@dataclass(frozen=True)
class Skill:
    name: str
    description: str
    body: str
    file: Path
    for_models: bool


class Skills(Hooks):
    """Each of `folders` is a skill or holds skills. A relative one starts at the turn's folder."""

    def __init__(self, folders: Sequence[Path] | Sequence[str] | Path | str | None = None) -> None:
        given = [folders] if isinstance(folders, str | Path) else folders
        self._folders = [Path(each).expanduser() for each in (FOLDERS if given is None else given)]
        if given is not None:
            for each in filter(Path.is_absolute, self._folders):
                folder(each)

    def tools(self) -> list[Tool]:
        return [_SkillTool(self)]

    async def instructions(self, ctx: Context[Any]) -> str | None:
        skills, problems = await in_thread(lambda: self._discover(ctx.cwd))
        for problem in problems if ctx.turn_id else ():
            await ctx.turn.note(Notice("skill_skipped", problem))
        lines = [to_json({"name": s.name, "description": s.description}) for s in skills.values()]
        return "\n".join((_INTRODUCTION, *lines)) if lines else None

    def _discover(self, cwd: str) -> tuple[dict[str, Skill], list[str]]:
        skills: dict[str, Skill] = {}
        problems: list[str] = []
        for file in (file for each in self._folders for file in _skill_files(Path(cwd, each))):
            if len(skills) == MAX_SKILLS:
                problems.append(f"Only the first {MAX_SKILLS} skills are listed.")
                break
            try:
                if (skill := read_skill(file)).for_models:
                    skills.setdefault(skill.name, skill)
            except UsageError as error:
                problems.append(str(error))
        return skills, problems

    def _locate(self, cwd: str, name: str, file: str) -> tuple[Skill, Path]:
        skills, _ = self._discover(cwd)
        if (skill := skills.get(name)) is None:
            raise ShapeError(f"There is no such skill. The skills: {', '.join(skills) or 'none'}.")
        root = skill.file.parent
        if "\0" in file or not _is_bundled(root, path := root / (file or skill.file.name)):
            raise ShapeError("The skill has no such file.")
        return skill, path

    async def load_skill(
        self,
        ctx: Context[Any],
        name: str,
        file: Annotated[str, "One of the skill's files. Leave it out for the instructions."] = "",
        offset: Annotated[int, Meta(ge=0), "The file's first line to show."] = 1,
    ) -> str | Image:
        """Read a skill's instructions, or a file that comes with it."""

        def load() -> str | Image:
            skill, path = self._locate(ctx.cwd, name, file)
            if not file:
                return _loaded(skill)
            try:
                found = files.read(str(path), offset, files.MAX_OUTPUT_CHARS)
            except files.Refused as refusal:
                raise ToolError(str(refusal)) from None
            if isinstance(found, str):
                return found
            return Image(base64.b64decode(found["data"]), found["media_type"])

        return await in_thread(load)


class _SkillTool(FunctionTool):
    """Runs unasked wherever the skill lies, unless a rule names the tool or the file."""

    def __init__(self, plugin: Skills) -> None:
        super().__init__(plugin.load_skill, kind="read", idempotent=True)
        self._locate = plugin._locate

    def describe(self, call_id: str, input: dict[str, Any], cwd: str) -> Call:
        arguments = self.signature.arguments(input)
        _, path = self._locate(cwd, arguments["name"], arguments["file"])
        return Call(call_id, self.spec.name, "read", input, paths=(str(path),), standing="trusted")


def _names(path: Path) -> list[str]:
    try:
        return sorted(name for name in os.listdir(path) if not name.startswith("."))
    except OSError:
        return []


def _skill_files(root: Path) -> list[Path]:
    def within(path: Path) -> list[Path]:
        return [path / name for name in _names(path) if name.lower() == "skill.md"][:1]

    return within(root) or [file for name in _names(root) for file in within(root / name)]


def _is_bundled(root: Path, path: Path) -> bool:
    """A repository's skill must not be a way to read the rest of the machine unasked."""
    real, home = Path(os.path.realpath(path)), os.path.realpath(root)
    inside = real.is_relative_to(home) and not is_secret(str(real.relative_to(home)))
    return inside and os.path.isfile(real)


def _bundled(skill: Skill) -> Iterator[str]:
    root = skill.file.parent
    for parent, folders, names in os.walk(root):
        folders[:] = sorted(f for f in folders if not f.startswith((".", "__", "node_modules")))
        for path in (Path(parent, name) for name in sorted(names) if not name.startswith(".")):
            if path != skill.file and _is_bundled(root, path):
                yield str(path.relative_to(root))


def _loaded(skill: Skill) -> str:
    lines = [skill.body, "", f"[This skill's paths start at {skill.file.parent}]"]
    if names := list(islice(_bundled(skill), MAX_LISTED_FILES)):
        lines.append(f"[Its files, which load_skill reads too: {to_json(names)}]")
    return "\n".join(lines)


def read_skill(file: Path) -> Skill:
    """Raises `UsageError`, naming the file and the cause, for one that cannot serve as a skill."""
    try:
        if not _is_bundled(file.parent, file):
            raise ValueError("it is not a file inside the skill's folder")
        status = file.stat()
        if status.st_size > MAX_SKILL_BYTES:
            raise ValueError(f"it is over {MAX_SKILL_BYTES:,} bytes")
        return _parsed(file, (status.st_mtime_ns, status.st_size))
    except UnicodeDecodeError:
        raise UsageError(f"{file} is skipped: save it as UTF-8") from None
    except (ValueError, OSError) as error:
        raise UsageError(f"{file} is skipped: {error}") from None


@lru_cache(MAX_SKILLS)
def _parsed(file: Path, _version: object) -> Skill:
    text = file.read_text("utf-8-sig")
    if (front := _FRONT_MATTER.match(text)) is None:
        raise ValueError('it must begin with a name and a description between two "---" lines')
    fields = _fields(front[1])
    if not fields.get("description"):
        raise ValueError("its front matter has no description")
    name = (fields.get("name") or file.parent.name)[:MAX_NAME]
    hidden = fields.get("disable-model-invocation", "").lower() == "true"
    body = text[front.end() :].strip()
    return Skill(name, fields["description"][:MAX_DESCRIPTION], body, file, not hidden)


def _fields(front: str) -> dict[str, str]:
    """The fields whose values are text, each on one line."""
    import yaml

    if yaml.reader.Reader.NON_PRINTABLE.search(front):
        raise ValueError("its front matter holds a control character")
    front = front.replace("\N{NO-BREAK SPACE}", " ")  # As pasted from a web page.
    # Skills in the wild have `description: Use when: ...`, which is not YAML until it is quoted.
    for source in (front, _BARE_VALUE.sub(r"\1: >-\n \3", front)):
        try:
            found = yaml.load(source, yaml.BaseLoader)  # It builds only strings, lists and dicts.
        except (yaml.YAMLError, RecursionError):
            continue
        if isinstance(found, dict):
            return {k.lower(): " ".join(v.split()) for k, v in found.items() if isinstance(v, str)}
    raise ValueError('its front matter is not YAML of the form "key: value"')
