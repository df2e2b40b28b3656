"""What the user's own Claude Code set-up needs from the environment."""

import os
import re
import sys
from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import Any

import msgspec

from turnkit.core.value import to_json

_CLOUDS = {
    "CLAUDE_CODE_USE_BEDROCK": ("AWS_",),
    "CLAUDE_CODE_USE_ANTHROPIC_AWS": ("AWS_",),
    "CLAUDE_CODE_USE_VERTEX": ("GOOGLE_", "GCLOUD_", "CLOUDSDK_", "CLOUD_ML_", "VERTEX_"),
    "CLAUDE_CODE_USE_FOUNDRY": ("AZURE_",),
}
_CREDENTIALS = ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "CLAUDE_CODE_OAUTH_TOKEN", *_CLOUDS)
_REFERENCE = re.compile(r"\$\{?([A-Za-z_]\w*)")


class _Settings(msgspec.Struct, rename="camel"):
    """The fields of `settings.json` and `.claude.json` that bear on the environment."""

    env: dict[str, Any] = {}
    mcp_servers: Any = None
    api_key_helper: Any = None
    primary_api_key: Any = None
    oauth_account: Any = None


def named_variables(env: Mapping[str, str]) -> Iterator[str]:
    for settings in _settings(env):
        yield from _REFERENCE.findall(to_json([settings.mcp_servers, settings.api_key_helper]))
        for switch, prefixes in _CLOUDS.items():
            if settings.env.get(switch, env.get(switch)) not in (None, "", "0", "false", 0):
                yield from (name for name in os.environ if name.startswith(prefixes))


def logged_in(env: Mapping[str, str]) -> bool | None:
    files = _settings(env)
    if (
        any(each.get(name) for each in (env, *(f.env for f in files)) for name in _CREDENTIALS)
        or any(f.api_key_helper or f.primary_api_key or f.oauth_account for f in files)
        or os.path.exists(os.path.join(folder(env), ".credentials.json"))
    ):
        return True
    # A keychain, or an administrator's settings, may hold what is not seen here.
    return None if sys.platform == "darwin" or os.path.exists("/etc/claude-code") else False


def effective_environment(env: Mapping[str, str]) -> dict[str, str]:
    """The `env` of the user's settings beats the process's own."""
    return {**env, **{k: str(v) for each in _settings(env) for k, v in each.env.items()}}


def folder(env: Mapping[str, str], below_home: str = ".claude") -> str:
    home = env.get("HOME") or os.path.expanduser("~")
    return env.get("CLAUDE_CONFIG_DIR") or os.path.join(home, below_home)


def _settings(env: Mapping[str, str]) -> list[_Settings]:
    found = []
    for path in (f"{folder(env)}/settings.json", f"{folder(env, '')}/.claude.json"):
        try:
            found.append(_read(path, os.stat(path).st_mtime_ns))
        except (OSError, ValueError):  # The CLI, too, goes on without a file that it cannot read.
            found.append(_Settings())
    return found


@lru_cache(8)
def _read(path: str, _modified: int) -> _Settings:
    with open(path, encoding="utf-8-sig") as file:
        return msgspec.json.decode(file.read(), type=_Settings)
