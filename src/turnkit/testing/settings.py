"""The files and variables that point each agent at a scripted model, and at nothing else."""

import json
from pathlib import Path

from turnkit.core.errors import UsageError

KEY = "scripted-model-key"

_CODEX_CONFIG = """\
model = "gpt-5.5" # Codex offers apply_patch only to models that it knows.
model_provider = "scripted"
check_for_update_on_startup = false

[model_providers.scripted]
name = "Scripted model"
base_url = "{url}/v1"
wire_api = "responses"
env_key = "OPENAI_API_KEY"
request_max_retries = 1
stream_max_retries = 1

[tools.update_plan]
enabled = true

[analytics]
enabled = false

[features]
apps = false
plugins = false
unbounded_connection_retries = false
"""


def install(provider: str, home: Path, url: str) -> dict[str, str]:
    """Providers agree on every variable that they share, so their results can be merged."""
    if provider not in _PROVIDERS:
        raise UsageError(f"no settings for {provider!r}; choose from {', '.join(_PROVIDERS)}")
    home.mkdir(parents=True, exist_ok=True)
    return {
        "HOME": str(home),
        "XDG_CONFIG_HOME": str(home / ".config"),
        "XDG_CACHE_HOME": str(home / ".cache"),
        "XDG_DATA_HOME": str(home / ".local/share"),
        "XDG_STATE_HOME": str(home / ".local/state"),
        "NO_PROXY": "127.0.0.1,localhost",
        "no_proxy": "127.0.0.1,localhost",
        **_PROVIDERS[provider](home, url),
    }


def _claude(home: Path, url: str) -> dict[str, str]:
    (home / ".claude").mkdir(exist_ok=True)
    return {
        "CLAUDE_CONFIG_DIR": str(home / ".claude"),
        "ANTHROPIC_BASE_URL": url,
        "ANTHROPIC_API_KEY": KEY,
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
        "CLAUDE_CODE_ENABLE_TODO_TOOLS": "1",
        "CLAUDE_CODE_MAX_RETRIES": "1",
        "DISABLE_AUTOUPDATER": "1",
    }


def _codex(home: Path, url: str) -> dict[str, str]:
    _write(home / ".codex/config.toml", _CODEX_CONFIG.format(url=url))
    return {"CODEX_HOME": str(home / ".codex"), "OPENAI_API_KEY": KEY}


def _opencode(home: Path, url: str) -> dict[str, str]:
    model = {
        "limit": {"context": 200_000, "output": 8_000},
        "modalities": {"input": ["text", "image", "pdf"], "output": ["text"]},
    }
    provider = {
        "npm": "@ai-sdk/openai-compatible",
        "options": {"baseURL": f"{url}/v1", "apiKey": KEY},
        "models": {"model": model},
    }
    config = {
        "$schema": "https://opencode.ai/config.json",  # OpenCode rewrites a file that lacks it.
        "model": "scripted/model",
        "enabled_providers": ["scripted"],
        "provider": {"scripted": provider},
    }
    folder = home / ".config/opencode"
    _write(folder / "opencode.json", json.dumps(config, indent=2))
    # OpenCode installs its plugin package from npm unless these two say that it is there.
    (folder / "node_modules").mkdir(exist_ok=True)
    lock = {"name": "scripted", "packages": {"": {"dependencies": {"@opencode-ai/plugin": "*"}}}}
    _write(folder / "package-lock.json", json.dumps(lock))
    # With no `rg` on the PATH or here, OpenCode's first search downloads one from GitHub.
    ripgrep = home / ".cache/opencode/bin/rg"
    if not ripgrep.exists():
        _write(
            ripgrep,
            "#!/bin/sh\necho 'ripgrep is not installed: put rg on the PATH' >&2\nexit 127\n",
        )
        ripgrep.chmod(0o755)
    # Digesting the built-in catalogue of models is half of a cold start.
    _write(catalogue := folder / "no-models.json", "{}")
    return {
        "OPENCODE_MODELS_PATH": str(catalogue),
        "OPENCODE_DISABLE_AUTOUPDATE": "1",
        "OPENCODE_DISABLE_LSP_DOWNLOAD": "1",
        "OPENCODE_DISABLE_MODELS_FETCH": "1",
    }


def _embedded(home: Path, url: str) -> dict[str, str]:
    return {
        "OPENAI_BASE_URL": f"{url}/v1",
        "OPENAI_API_KEY": KEY,
        "ANTHROPIC_BASE_URL": url,
        "ANTHROPIC_API_KEY": KEY,
    }


def _write(file: Path, text: str) -> None:
    found = file.read_bytes() if file.exists() else None
    if found == text.encode():  # Another host may be reading it.
        return
    if found is not None and b'"scripted"' not in found:
        raise UsageError(f"{file} holds other settings; give the scripted model an empty home")
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(text, "utf-8")


_PROVIDERS = {"claude": _claude, "codex": _codex, "opencode": _opencode, "embedded": _embedded}
