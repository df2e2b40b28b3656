"""The user's own OpenCode settings: where they are, and which variables they need."""

import json
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from turnkit.core.errors import UsageError

MAX_CONFIG_BYTES = 1024 * 1024
"""The most that is read of one of OpenCode's config files."""

CONFIG_NAMES = ("opencode.json", "opencode.jsonc")
ENV_REFERENCE = re.compile(r"\{env:(\w+)\}")

_VARIABLES = """
    OPENCODE_* ANTHROPIC_API_KEY ANTHROPIC_BASE_URL OPENAI_API_KEY OPENAI_BASE_URL GEMINI_API_KEY
    GOOGLE_API_KEY GOOGLE_GENERATIVE_AI_API_KEY GOOGLE_APPLICATION_CREDENTIALS GOOGLE_CLOUD_PROJECT
    GOOGLE_CLOUD_LOCATION GOOGLE_VERTEX_* VERTEX_LOCATION AWS_PROFILE AWS_REGION
    AWS_BEARER_TOKEN_BEDROCK AZURE_API_KEY AZURE_RESOURCE_NAME AI_GATEWAY_API_KEY OPENROUTER_API_KEY
    GROQ_API_KEY MISTRAL_API_KEY DEEPSEEK_API_KEY XAI_API_KEY CEREBRAS_API_KEY TOGETHER_API_KEY
    FIREWORKS_API_KEY DEEPINFRA_API_KEY MOONSHOT_API_KEY MINIMAX_API_KEY ZHIPU_API_KEY
    DASHSCOPE_API_KEY NVIDIA_API_KEY OLLAMA_API_KEY
"""
VARIABLES = tuple(_VARIABLES.split())
WITHHELD = tuple(
    f"OPENCODE_{name}" for name in ("PID", "CLIENT", "TERMINAL", "WORKSPACE_ID", "PURE")
)

# These serve much besides models, so they are passed only to a user who names their provider.
_WHEN_NAMED = {
    "amazon-bedrock": ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"),
    "github-copilot": ("GITHUB_TOKEN",),
    "huggingface": ("HF_TOKEN",),
}


def folders(env: Mapping[str, str]) -> list[str]:
    """The user's config folders. The first is the main one."""
    home = env.get("HOME") or os.path.expanduser("~")
    main = os.path.join(env.get("XDG_CONFIG_HOME") or os.path.join(home, ".config"), "opencode")
    others = (os.path.join(home, ".opencode"), env.get("OPENCODE_CONFIG_DIR", ""))
    return [main, *filter(os.path.isdir, others)]


def config_files(env: Mapping[str, str]) -> list[str]:
    """Where the user's config may be."""
    names = ("config.json", *CONFIG_NAMES)
    files = [os.path.join(folder, name) for folder in folders(env) for name in names]
    return [*files, *filter(None, [env.get("OPENCODE_CONFIG")])]


def read(path: str) -> str:
    """A config file's text, or none if it is no readable file. Raises `ValueError` if too large."""
    if not os.path.isfile(path) or not os.access(path, os.R_OK):
        return ""
    with open(path, "rb") as file:
        data = file.read(MAX_CONFIG_BYTES + 1)
    if len(data) > MAX_CONFIG_BYTES:
        raise ValueError(f"{path} has over {MAX_CONFIG_BYTES:,} bytes")
    return data.decode("utf-8-sig", "replace")


def parse(text: str) -> dict[str, Any]:
    """A JSON object that may have comments and trailing commas. Raises `ValueError`."""
    # An unclosed string or comment takes the rest of the text, so that the scan stays linear.
    for extra in (r"//[^\r\n\u2028\u2029]*|/\*.*?(?:\*/|\Z)", r",(?=\s*+[\]}])"):
        text = re.sub(rf'("(?:[^"\\]|\\.)*+"?)|{extra}', r"\1 ", text, flags=re.DOTALL)
    try:
        config = json.loads(text.removeprefix("\ufeff").strip() or "{}")
    except RecursionError:
        raise ValueError("it is nested too deeply") from None
    if not isinstance(config, dict):
        raise ValueError("it is not an object")
    return config


def inline_config(env: Mapping[str, str]) -> dict[str, Any]:
    try:
        config = parse(env.get("OPENCODE_CONFIG_CONTENT", ""))
        if not isinstance(config.setdefault("plugin", []), list):
            raise ValueError("its plugin setting is not a list")
    except ValueError as error:
        raise UsageError(f"OPENCODE_CONFIG_CONTENT cannot be read: {error}") from None
    return config


def named_variables(env: Mapping[str, str]) -> Iterator[str]:
    text = env.get("OPENCODE_CONFIG_CONTENT", "")
    for file in config_files(env):
        with suppress(ValueError):
            text += read(file)
    yield from ENV_REFERENCE.findall(text)
    for listed in re.findall(r'"env"\s*:\s*\[([\w\s",]*)\]', text):  # A provider's key variables.
        yield from re.findall(r"\w+", listed)
    for provider, names in _WHEN_NAMED.items():
        if provider in text:
            yield from names
