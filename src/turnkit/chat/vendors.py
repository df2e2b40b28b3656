"""The vendors that turnkit knows, and which address and key a model name leads to."""

import os
from collections.abc import Awaitable, Callable
from typing import Any, Literal
from urllib.parse import urlsplit

import msgspec

from turnkit.core.errors import UsageError
from turnkit.core.value import Value

WireName = Literal["completions", "responses", "messages"]
ApiKey = str | Callable[[], str | Awaitable[str]]


class Vendor(msgspec.Struct, frozen=True):
    url: str | None = None
    key_variable: str | None = None
    url_variable: str | None = None
    wire: WireName = "completions"
    root: str = ""
    """The API's path, for an address that is given without it."""
    key_header: str | None = None
    """Where a fixed key goes, if it is not a bearer token."""
    call_id: str = r".{1,40}"
    """The call ids that it accepts on the completions wire."""
    unsigned_message: dict[str, Any] = {}
    """Fields that it demands on every assistant message, even one it did not write."""
    unsigned_call: dict[str, Any] = {}
    """The same for each call."""
    answers_results: bool = False
    """Whether an assistant message must stand between tool results and a user message."""
    complaint: str | None = None
    """How its models, on any host, refuse a request that disregards the four fields above."""


VENDORS = {
    "anthropic": Vendor(
        "https://api.anthropic.com",
        "ANTHROPIC_API_KEY",
        "ANTHROPIC_BASE_URL",
        wire="messages",
        key_header="x-api-key",
    ),
    "azure": Vendor(
        None,
        "AZURE_OPENAI_API_KEY",
        "AZURE_OPENAI_ENDPOINT",
        root="/openai/v1",
        key_header="api-key",
    ),
    "cerebras": Vendor("https://api.cerebras.ai/v1", "CEREBRAS_API_KEY"),
    "deepseek": Vendor(
        "https://api.deepseek.com",
        "DEEPSEEK_API_KEY",
        unsigned_message={"reasoning_content": ""},
        complaint="Missing .?reasoning_content|reasoning_content.{0,40}(passed back|is missing)",
    ),
    "fireworks": Vendor("https://api.fireworks.ai/inference/v1", "FIREWORKS_API_KEY"),
    "gemini": Vendor(
        "https://generativelanguage.googleapis.com/v1beta/openai",
        "GEMINI_API_KEY",
        unsigned_call={
            "extra_content": {"google": {"thought_signature": "skip_thought_signature_validator"}}
        },
        complaint="missing a .?thought_signature",
    ),
    "groq": Vendor("https://api.groq.com/openai/v1", "GROQ_API_KEY"),
    "llamacpp": Vendor("http://127.0.0.1:8080/v1", root="/v1"),
    "lmstudio": Vendor("http://127.0.0.1:1234/v1", root="/v1"),
    "mistral": Vendor(
        "https://api.mistral.ai/v1",
        "MISTRAL_API_KEY",
        call_id=r"[a-zA-Z0-9]{9}",
        answers_results=True,
        complaint="with a length of 9|role 'user' after role 'tool'",
    ),
    "ollama": Vendor("http://127.0.0.1:11434/v1", None, "OLLAMA_BASE_URL", root="/v1"),
    "openai": Vendor(
        "https://api.openai.com/v1",
        "OPENAI_API_KEY",
        "OPENAI_BASE_URL",
        wire="responses",
    ),
    "openrouter": Vendor("https://openrouter.ai/api/v1", "OPENROUTER_API_KEY"),
    "together": Vendor("https://api.together.xyz/v1", "TOGETHER_API_KEY"),
    "vllm": Vendor("http://127.0.0.1:8000/v1", root="/v1"),
    "xai": Vendor("https://api.x.ai/v1", "XAI_API_KEY"),
}
COMPATIBLE = Vendor()
"""Any chat-completions server, for a bare model name."""


class Target(Value, frozen=True):
    """A model, and how to reach it."""

    _sensitive = ("url", "key")

    model: str
    name: str
    """The model as its server calls it."""
    vendor: Vendor
    url: str
    key: ApiKey | None
    wire: WireName

    @property
    def lacks_key(self) -> bool:
        vendor = self.vendor
        return not self.key and bool(vendor.key_variable) and same_origin(self.url, vendor.url)

    def sibling(self, model: str) -> "Target":
        """Another model: at this address if it is bare or of this vendor, else at its own."""
        vendor, name = _split(model)
        if vendor is self.vendor or vendor is COMPATIBLE:
            return msgspec.structs.replace(self, model=model, name=name)
        return _target(model, None, None, None)


def resolve(
    model: str | None, url: str | None, key: ApiKey | None, wire: WireName | None
) -> Target:
    """Fill in from the environment what a program left out of its main model."""
    ai_model, ai_url, ai_key = map(_variable, ("AI_MODEL", "AI_API_BASE", "AI_API_KEY"))
    model = model or ai_model
    if not model:
        raise UsageError('name a model, such as "openai:gpt-5", or set AI_MODEL')
    vendor, _ = _split(model)
    ai_vendor = _split(ai_model)[0] if ai_model else None
    unconfigured = vendor.key_variable and not _variable(vendor.key_variable)
    if model == ai_model or vendor is COMPATIBLE or (unconfigured and ai_vendor in (None, vendor)):
        url = url or ai_url
        key_home = ai_url or (_home(ai_vendor) if ai_vendor else None)
        if key is None and (not key_home or same_origin(url or _home(vendor), key_home)):
            key = ai_key
    return _target(model, url, key, wire)


def _target(model: str, url: str | None, key: ApiKey | None, wire: WireName | None) -> Target:
    vendor, name = _split(model)
    url = url or _home(vendor)
    if not url and vendor is COMPATIBLE:
        raise UsageError(
            f'model "{model}" needs a base_url, or a vendor as in "openai:gpt-5"; '
            f"the vendors are {', '.join(VENDORS)}"
        )
    if not url:
        raise UsageError(f'model "{model}" needs a base_url, or {vendor.url_variable}')
    scheme, host, _ = _origin(url)
    if scheme not in ("http", "https") or not host:
        raise UsageError(f'the address of "{model}" must be an http:// or https:// URL')
    if urlsplit(url).password is not None:
        raise UsageError(f'the address of "{model}" holds a password: use api_key or extra_headers')
    if key is None and (same_origin(url, vendor.url) or same_origin(url, _home(vendor))):
        key = _variable(vendor.key_variable)
    if wire is None:
        # Most servers that stand in for OpenAI have only the older wire.
        stand_in = vendor.wire == "responses" and not same_origin(url, vendor.url)
        wire = "completions" if stand_in else vendor.wire
    return Target(model, name, vendor, url, key, wire)


def _split(model: str) -> tuple[Vendor, str]:
    prefix, colon, name = model.strip().partition(":")
    vendor = VENDORS.get(prefix.lower()) if colon else None
    if vendor is None:  # A bare name may hold a colon, as in "qwen3:8b".
        vendor, name = COMPATIBLE, model.strip()
    if not name:
        raise UsageError(f'"{model}" names no model')
    return vendor, name


def _variable(name: str | None) -> str | None:
    return (os.environ.get(name, "").strip() or None) if name else None


def _home(vendor: Vendor) -> str | None:
    return _variable(vendor.url_variable) or vendor.url


def _origin(url: str) -> tuple[str, str | None, int | None]:
    try:
        parts = urlsplit(url)
        return parts.scheme, parts.hostname, parts.port
    except ValueError:
        return "", None, None


def same_origin(one: str | None, other: str | None) -> bool:
    return one is not None and other is not None and _origin(one) == _origin(other)
