"""Which address and key a model gets. The vendors' own addresses are resolved, never contacted."""

import pytest

from turnkit.chat import ChatClient
from turnkit.chat.vendors import resolve
from turnkit.core.errors import NotLoggedIn, UsageError
from turnkit.testing import Fail, Raw, ScriptedModel

OPENAI, ANTHROPIC = "https://api.openai.com/v1", "https://api.anthropic.com"
HERE, THERE = "http://127.0.0.1:1/v1", "http://127.0.0.1:2/v1"
OWN = {"OPENAI_API_KEY": " own\r\n"}
GENERIC = {"AI_API_KEY": "generic", "AI_API_BASE": HERE}


@pytest.mark.parametrize(
    ("variables", "name", "url", "expected"),
    [
        (OWN, "OpenAI:m", None, (OPENAI, "own")),
        (OWN, "openai:m", HERE, (HERE, None)),
        (OWN, "openai:m", "http://api.openai.com/v1", ("http://api.openai.com/v1", None)),
        (OWN, "m", HERE, (HERE, None)),
        (OWN, "anthropic:m", None, (ANTHROPIC, None)),
        (OWN | {"OPENAI_BASE_URL": HERE}, "openai:m", None, (HERE, "own")),
        (OWN | GENERIC, "openai:m", None, (OPENAI, "own")),
        (OWN | {"AI_API_BASE": HERE, "AI_MODEL": "openai:m"}, None, None, (HERE, None)),
        (GENERIC | {"AI_MODEL": "qwen3:8b"}, None, None, (HERE, "generic")),
        (GENERIC, "openai:m", None, (HERE, "generic")),
        (GENERIC, "m", THERE, (THERE, None)),
        (GENERIC, "ollama:m", None, ("http://127.0.0.1:11434/v1", None)),
        ({"AI_API_KEY": "generic"}, "m", HERE, (HERE, "generic")),
        ({"AI_API_KEY": "generic", "AI_MODEL": "openai:m"}, None, None, (OPENAI, "generic")),
        ({"AI_API_KEY": "generic", "AI_MODEL": "openai:m"}, "anthropic:m", None, (ANTHROPIC, None)),
        ({"AI_API_KEY": "generic", "AI_MODEL": "openai:m"}, "m", HERE, (HERE, None)),
    ],
)
def test_a_key_goes_only_to_its_own_address(monkeypatch, variables, name, url, expected):
    for variable, value in variables.items():
        monkeypatch.setenv(variable, value)
    target = resolve(name, url, None, None)
    assert (target.url, target.key) == expected


def test_a_fallback_of_another_vendor_does_not_inherit_the_key():
    other = resolve("openai:m", HERE, "key", None).sibling("anthropic:m")
    assert (other.url, other.key) == (ANTHROPIC, None)


def test_openai_speaks_responses_only_at_its_own_address():
    assert resolve("openai:m", None, None, None).wire == "responses"
    assert resolve("openai:m", HERE, None, None).wire == "completions"


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        (None, {}, "AI_MODEL"),
        ("gpt-5", {}, "needs a base_url, or a vendor"),
        ("openai:", {}, "names no model"),
        ("azure:m", {}, "AZURE_OPENAI_ENDPOINT"),
        ("m", {"base_url": "localhost:8000"}, "http://"),
        ("m", {"base_url": "http://localhost:port"}, "http://"),
        ("m", {"base_url": "http://me:hunter2@localhost"}, "password"),
        ("openai:m", {"api_key": "hunter2\nx-evil: 1"}, "characters"),
        ("openai:m", {"wire": "chat"}, "completions, responses, messages"),
        ("openai:m", {"fallbacks": "openai:n"}, "list"),
        ("openai:m", {"retries": -1}, "retries"),
        ("openai:m", {"stall_timeout": 0}, "stall_timeout"),
        ("openai:m", {"certificates": "missing.pem"}, "missing.pem"),
        ("openai:m", {"settings": {"temperature": 0}}, "ModelSettings"),
    ],
)
def test_wrong_options_are_named(name, options, message):
    with pytest.raises(UsageError, match=message) as raised:
        ChatClient(name, **options)
    assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize(
    ("name", "given", "path", "header"),
    [
        ("m", "/v1/", "/v1/chat/completions", "authorization"),
        ("m", "/v1/chat/completions", "/v1/chat/completions", "authorization"),
        ("ollama:m", "", "/v1/chat/completions", "authorization"),
        ("anthropic:m", "", "/v1/messages", "x-api-key"),
        ("anthropic:m", "/v1", "/v1/messages", "x-api-key"),
        ("azure:m", "/", "/openai/v1/chat/completions", "api-key"),
        ("azure:m", "/d/m?api-version=1", "/d/m/chat/completions?api-version=1", "api-key"),
    ],
)
async def test_addresses_as_people_write_them(serve, name, given, path, header):
    heads = []

    async def answer(head, writer):
        heads.append(head)
        writer.write(b"HTTP/1.1 401 No\r\ncontent-length: 0\r\n\r\n")

    client = ChatClient(
        name, base_url=f"http://127.0.0.1:{await serve(answer)}{given}", api_key="k"
    )
    with pytest.raises(NotLoggedIn):
        await client.chat("Hi")
    assert heads[0].split()[1] == path
    assert f"\n{header}: " in heads[0]


@pytest.mark.parametrize("is_async", [False, True])
async def test_a_callable_refreshes_a_refused_key_once(model, connect, is_async):
    keys = (f"key-{n}" for n in range(9))

    async def fetch():
        return next(keys)

    model.play(Fail.bad_key(), "Hi", otherwise=Fail.bad_key())
    client = connect(api_key=fetch if is_async else keys.__next__)
    assert await client.chat("Hi") == "Hi"
    with pytest.raises(NotLoggedIn):
        await client.chat("Hi")
    sent = [request.headers["authorization"].split()[1] for request in model.requests]
    assert sent == list(client.secrets) == ["key-0", "key-1", "key-2", "key-3"]


async def test_a_callable_that_fails_is_the_cause(connect):
    with pytest.raises(NotLoggedIn, match="callable") as raised:
        await connect(api_key=lambda: 1 / 0).chat("Hi")
    assert isinstance(raised.value.__cause__, ZeroDivisionError)
    assert not raised.value.delivered


async def test_a_redirect_is_not_followed(model, connect):
    with ScriptedModel("Hi") as other:
        model.play(Raw("", 307, {"location": f"{other.url}/v1/messages"}))
        with pytest.raises(Exception, match=f"redirects to {other.url}"):
            await connect("messages").chat("Hi")
    assert not other.requests
