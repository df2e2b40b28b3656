"""What the driver reads from the user's own Codex folder."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

_KEYS = ("OPENAI_API_KEY", "CODEX_API_KEY", "CODEX_ACCESS_TOKEN")


def codex_home(env: Mapping[str, str]) -> Path:
    return Path(env.get("CODEX_HOME") or Path(env.get("HOME") or Path.home(), ".codex"))


def config(env: Mapping[str, str]) -> dict[str, Any]:
    try:
        text = (codex_home(env) / "config.toml").read_text("utf-8-sig")
        import tomllib

        return tomllib.loads(text)
    except (OSError, ValueError):  # Codex itself says what is wrong with it.
        return {}


def named_variables(env: Mapping[str, str]) -> Iterator[str]:
    return _named(config(env))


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
    settings = config(env)
    if settings.get("model_provider", "openai") != "openai":
        return None
    if (codex_home(env) / "auth.json").exists():
        return True
    in_keyring = settings.get("cli_auth_credentials_store", "file") != "file"
    return None if in_keyring or any(map(env.get, _KEYS)) else False
