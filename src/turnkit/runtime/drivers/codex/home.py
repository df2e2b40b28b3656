"""What the driver reads from the user's own Codex folder and from the repository."""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

MAX_PROJECT_DOC = 32 * 1024
"""The bytes of a repository's AGENTS.md files that a model is shown, as in Codex itself."""

_KEYS = ("OPENAI_API_KEY", "CODEX_API_KEY", "CODEX_ACCESS_TOKEN")


def codex_home(env: Mapping[str, str]) -> Path:
    return Path(env.get("CODEX_HOME") or Path(env.get("HOME") or Path.home(), ".codex"))


def _config(env: Mapping[str, str]) -> dict[str, Any]:
    try:
        text = (codex_home(env) / "config.toml").read_text("utf-8-sig")
        import tomllib

        return tomllib.loads(text)
    except (OSError, ValueError):  # Codex itself says what is wrong with it.
        return {}


def named_variables(env: Mapping[str, str]) -> Iterator[str]:
    return _named(_config(env))


def _named(table: dict[str, Any]) -> Iterator[str]:
    for key, value in table.items():
        match key, value:
            case "env_key" | "bearer_token_env_var", str():
                yield value
            case "env_http_headers", dict():
                yield from map(str, value.values())
            case "env_vars", list():
                yield from (str(v.get("name") if isinstance(v, dict) else v) for v in value)
            case _, dict():
                yield from _named(value)


def logged_in(env: Mapping[str, str]) -> bool | None:
    config = _config(env)
    if config.get("model_provider", "openai") != "openai":
        return None
    if (codex_home(env) / "auth.json").exists():
        return True
    in_keyring = config.get("cli_auth_credentials_store", "file") != "file"
    return None if in_keyring or any(map(env.get, _KEYS)) else False


def project_folders(cwd: str) -> list[Path]:
    """From the repository's root down to `cwd`."""
    here = Path(cwd).resolve()
    upward = [here, *here.parents]
    depth = next((n for n, folder in enumerate(upward) if (folder / ".git").exists()), 0)
    return upward[depth::-1]


def project_doc(cwd: str) -> str:
    """The repository's AGENTS.md files, which Codex leaves out where it has no trust."""
    folders, room, parts = project_folders(cwd), MAX_PROJECT_DOC, []
    for folder in folders:
        for name in ("AGENTS.override.md", "AGENTS.md"):
            file = Path(os.path.realpath(folder / name))
            if file.is_relative_to(folders[0]) and file.is_file() and os.access(file, os.R_OK):
                with file.open("rb") as opened:
                    room -= len(data := opened.read(room))
                text = data.decode("utf-8-sig", "replace")
                parts.append(f"The repository's own guidance, from {folder / name}:\n\n{text}")
                break
    return "\n\n".join(parts)
