"""What OpenCode needs of a sandbox."""

import os
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from turnkit.process.sandboxes import Api, Needs, State
from turnkit.runtime.drivers.opencode import settings

_BUILT_IN = {"anthropic": "https://api.anthropic.com/v1", "openai": "https://api.openai.com/v1"}
_OWN_SERVICE = "https://opencode.ai"
_OWN_DATA = "sandboxed"


def needs(env: Mapping[str, str]) -> Needs:
    def xdg(kind: str, default: str) -> str:
        base = os.path.join(env.get("HOME") or os.path.expanduser("~"), default)
        return os.path.join(env.get(f"XDG_{kind}_HOME") or base, "opencode")

    data, folders = xdg("DATA", ".local/share"), settings.folders(env)
    files = settings.config_files(env)
    logins = _parsed(auth := os.path.join(data, "auth.json"))
    providers: dict[str, Any] = {name: {} for name in _BUILT_IN}
    for config in (*map(_parsed, files), settings.inline_config(env)):
        providers |= config.get("provider") or {}

    apis: list[Api] = []
    variables: dict[str, str | None] = {"OPENCODE_DISABLE_MODELS_FETCH": "1"}
    for name, provider in providers.items():
        options, prefix = provider.get("options", {}), name.upper()
        key = _filled(options.get("apiKey"), env) or logins.get(name, {}).get("key")
        key = key or next(
            filter(None, map(env.get, provider.get("env", [f"{prefix}_API_KEY"]))), None
        )
        url = _filled(options.get("baseURL"), env)
        if not url and name in _BUILT_IN and (key or name in logins):
            url = variables[f"{prefix}_BASE_URL"] = env.get(f"{prefix}_BASE_URL") or _BUILT_IN[name]
        if url:
            anthropic = "anthropic" in provider.get("npm", name)
            apis.append(Api(url, key, "x-api-key" if anthropic else "Authorization"))
    routed = {api.key for api in apis}
    variables |= {n: None for n in env if n.endswith("_API_KEY") and env[n] not in routed}
    return Needs(
        state=(
            *(State(folder, fresh=(".gitignore",)) for folder in folders),
            State(data, kept=(_OWN_DATA,), fresh=("log", "*.db*", "storage", "tool-output")),
            # It fails unless it can write a .gitignore into the project's own folder.
            State(os.path.join(os.path.realpath(env["PWD"]), ".opencode")),
            State(xdg("CACHE", ".cache")),
            State(xdg("STATE", ".local/state"), fresh=("*",)),
        ),
        read=tuple(filter(None, [env.get("OPENCODE_MODELS_PATH")])),
        copies=(*files, auth),
        apis=tuple(apis or [Api(_OWN_SERVICE)]),
        # Its usual database holds commands and permissions that an unconfined run would obey.
        env={"OPENCODE_DB": os.path.join(data, _OWN_DATA, "opencode.db"), **variables},
    )


def _parsed(path: str) -> dict[str, Any]:
    with suppress(ValueError):  # OpenCode itself says what is wrong with it.
        return settings.parse(settings.read(path))
    return {}


def _filled(text: str | None, env: Mapping[str, str]) -> str | None:
    return text and settings.ENV_REFERENCE.sub(lambda found: env.get(found[1], ""), text)
