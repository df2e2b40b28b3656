"""What Codex needs of a sandbox."""

from collections.abc import Mapping
from contextlib import suppress

import msgspec

from turnkit.core.value import to_json
from turnkit.process.sandboxes import Api, Needs, State
from turnkit.runtime.drivers.codex import home

_OWN_INDEX = "sandboxed"
_FRESH = "shell_snapshots tmp .tmp log *locks *.sqlite* *.jsonl *cache* installation_id skills"


def needs(env: Mapping[str, str]) -> Needs:
    folder, config = home.codex_home(env), home.config(env)
    name = config.get("model_provider", "openai")
    arguments: tuple[str, ...] = ()
    if name == "openai":
        key = env.get("CODEX_API_KEY") or env.get("OPENAI_API_KEY")
        with suppress(OSError, ValueError, LookupError, TypeError):
            key = msgspec.json.decode((folder / "auth.json").read_bytes())["OPENAI_API_KEY"]
        url = config.get("openai_base_url") or env.get("OPENAI_BASE_URL")
        if key:
            url = url or "https://api.openai.com/v1"
            arguments = (f"--config=openai_base_url={to_json(url)}",)
        api = Api(url or "https://chatgpt.com", key)
    else:
        provider = config.get("model_providers", {}).get(name, {})
        key = env.get(provider.get("env_key", "")) or provider.get("experimental_bearer_token")
        api = Api(provider.get("base_url", ""), key)
    kept = ("sessions", "archived_sessions", _OWN_INDEX)
    unused = {each: None for each in ("OPENAI_API_KEY", "CODEX_API_KEY") if env.get(each) != key}
    return Needs(
        state=(State(str(folder), kept, tuple(_FRESH.split())),),
        copies=(str(folder / "config.toml"), str(folder / "auth.json")),
        apis=(api,) if api.url else (),
        # Its databases lie beside its settings, where nothing that is written may last.
        env={"CODEX_SQLITE_HOME": str(folder / _OWN_INDEX), **unused},
        arguments=(*arguments, "--config=analytics.enabled=false"),
    )
