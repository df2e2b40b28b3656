"""Web fetch. All traffic goes to loopback servers that these tests start."""

import asyncio
import gzip

import pytest
from aiohttp import web
from hypothesis import given, settings
from hypothesis import strategies as st

import turnkit as tk
from tests.contract.rig import FULL, Handler
from turnkit.plugins.readable import readable
from turnkit.plugins.web import MAX_REDIRECTS, PAGE_CHARACTERS, WebFetch, is_public
from turnkit.testing import Use


@pytest.mark.parametrize(
    "address",
    """0.0.0.0 10.1.2.3 100.64.0.1 127.0.0.1 127.9.9.9 169.254.169.254 172.16.0.1 192.168.1.1
    192.0.0.192 198.18.0.1 203.0.113.5 224.0.0.1 240.0.0.1 255.255.255.255 168.63.129.16
    :: ::1 ::127.0.0.1 ::ffff:10.0.0.1 64:ff9b::a00:1 64:ff9b:1::1 2002:7f00:1:: 2001::1 2001:db8::1
    fc00::1 fd00:ec2::254 fe80::1%eth0 fec0::1 ff0e::1 0x7f.1 2130706433 localhost""".split(),  # noqa: SIM905
)
def test_an_address_that_is_not_public(address):
    assert not is_public(address)


@pytest.mark.parametrize(
    "address", ["93.184.216.34", "172.32.0.1", "2606:4700::1", "::ffff:8.8.8.8", "64:ff9b::808:808"]
)
def test_a_public_address(address):
    assert is_public(address)


class Site:
    """Two hosts, `here` and `there`, with the same pages."""

    def __init__(self):
        self.visits = []

    async def serve(self, request):
        self.visits.append(f"http://{request.host}{request.path}")
        match request.path:
            case "/page":
                return web.Response(
                    text="<h1>Café</h1><script>x</script>", content_type="text/html"
                )
            case "/latin":
                return web.Response(text="café", charset="latin-1")
            case "/go":
                raise web.HTTPFound(request.query["to"])
            case "/loop":
                raise web.HTTPFound("/loop")
            case "/long":
                return web.Response(text="a" * PAGE_CHARACTERS + "the end")
            case "/packed":
                headers = {"Content-Encoding": "gzip", "Content-Type": "text/plain"}
                return web.Response(body=gzip.compress(b"a" * 5_000_000), headers=headers)
            case "/zip":
                return web.Response(body=b"PK", content_type="application/zip")
            case "/stall":
                await web.StreamResponse(headers={"Content-Type": "text/plain"}).prepare(request)
                await asyncio.Future()
        raise web.HTTPNotFound


@pytest.fixture
async def site():
    site = Site()
    runner = web.ServerRunner(web.Server(site.serve, handler_cancellation=True))
    await runner.setup()
    for host in ("127.0.0.1", "127.0.0.2"):
        await web.TCPSite(runner, host, 0).start()
    site.here, site.there = (f"http://{host}:{port}" for host, port in runner.addresses)
    yield site
    await runner.cleanup()


@pytest.fixture
def fetch(build, model, events):
    async def fetch(url, *, plugin=None, policy=FULL, hooks=(), interactions=None, **arguments):
        model.play(Use("web_fetch", url=url, **arguments), "Done.")
        kit = build(hooks=[plugin or WebFetch(allow_private=True), *hooks], policy=policy)
        await kit.agent.run("Fetch.", sink=events, interactions=interactions)
        [result] = model.requests[-1].results
        return result

    return fetch


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost"])
async def test_a_private_address_is_refused_by_default(site, fetch, host):
    url = site.here.replace("127.0.0.1", host) + "/page"
    assert "not a public one" in await fetch(url, plugin=WebFetch())
    assert site.visits == []


async def test_a_page_comes_as_text(site, fetch):
    assert await fetch(f"{site.here}/page#top") == f"[{site.here}/page]\n\n# Café"
    assert (await fetch(f"{site.here}/latin")).endswith("café")


async def test_a_fetch_asks_unless_a_rule_allows_its_host(site, fetch):
    handler = Handler(tk.Deny("No."))
    assert await fetch(f"{site.here}/page", policy=tk.Policy(), interactions=handler) == "No."
    assert [(r.call.kind, r.call.url) for r in handler.requests] == [("fetch", f"{site.here}/page")]
    assert site.visits == []
    policy = tk.Policy(allow=["fetch(127.0.0.1)"])
    assert "Café" in await fetch(f"{site.here}/go?to=/page", policy=policy)


async def test_a_redirect_to_an_allowed_host_is_a_call_of_its_own(site, fetch, events):
    assert "Café" in await fetch(f"{site.here}/go?to={site.there}/page")
    first, hop = (call for call in events.of(tk.ToolCall) if call.status == "running")
    assert (hop.url, hop.parent) == (f"{site.there}/page", first.id)


class Veto(tk.Hooks):
    async def before_call(self, ctx, call):
        return tk.Deny("Vetoed.") if call.url.startswith("http://127.0.0.2") else None


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"policy": tk.Policy("full", deny=["fetch(127.0.0.2)"])}, "deny rule"),
        ({"policy": tk.Policy(allow=["fetch(127.0.0.1)"])}, "no rule allows it"),
        ({"hooks": [Veto()]}, "Vetoed."),
    ],
)
async def test_a_redirect_to_another_host_is_judged_again(site, fetch, options, reason):
    result = await fetch(f"{site.here}/go?to={site.there}/page", **options)
    assert f"redirects to {site.there}/page, which was not fetched" in result
    assert reason in result
    assert site.visits == [f"{site.here}/go"]


@pytest.mark.parametrize(
    ("url", "message"),
    [
        ("{}/missing", "HTTP status 404"),
        ("{}/zip", "application/zip, and only text"),
        ("{}/loop", f"more than {MAX_REDIRECTS} times"),
        ("{}/go?to=file:///notes.txt", "an address that cannot be fetched"),
        ("file:///notes.txt", "Give a whole http"),
        ("http://[", "Give a whole http"),
    ],
)
async def test_a_failure_is_explained(site, fetch, url, message):
    assert message in await fetch(url.format(site.here))


async def test_size_and_time_are_bounded(site, fetch):
    small = WebFetch(allow_private=True, max_bytes=100)
    result = await fetch(f"{site.here}/packed", plugin=small)
    assert result == f"[{site.here}/packed, cut after 100 bytes]\n\n{'a' * 100}"
    hasty = WebFetch(allow_private=True, timeout=0.05)
    assert "did not arrive in 0.05 s" in await fetch(f"{site.here}/stall", plugin=hasty)


async def test_a_long_page_is_read_in_parts(site, fetch):
    assert (await fetch(f"{site.here}/long")).endswith(f"offset={PAGE_CHARACTERS}.]")
    assert (await fetch(f"{site.here}/long", offset=PAGE_CHARACTERS)).endswith("\n\nthe end")


@pytest.mark.parametrize(
    ("html", "text"),
    [
        (
            "<title>T</title><style>p{}</style><p>a  <b>b</b>c\n d<p>e &amp; f",
            "T\n\na bc d\n\ne & f",
        ),
        ("<ul><li>a<li><p>b</ul>c", "- a\n\n- b\n\nc"),
        ('See <a href="../x"> the <i>x</i></a>.', "See [the x](https://site.test/x)."),
        ('<a href="javascript:x()">a</a> <a href="/b"></a><img alt="c">', "a c"),
        ("a<pre>if x:\n  <b>y</b></pre>b", "a\n\n```\nif x:\n  y\n```\n\nb"),
        ("<table><tr><th>a<th>b<tr><td>1<td>2</table>", "a | b\n1 | 2"),
        ("<svg><title>icon</title></svg><![odd[x]]>AT&T", "AT&T"),
    ],
)
def test_html_reads_as_markdown(html, text):
    assert readable(html, "https://site.test/docs/page") == text


PIECES = [
    "<",
    ">",
    "</",
    "<a href=",
    "<![",
    "<!--",
    "&#",
    "pre>",
    "a>",
    "li>",
    "http://[",
    "x",
    " ",
]


@settings(derandomize=True, deadline=None)
@given(st.lists(st.sampled_from(PIECES)).map("".join))
def test_broken_html_keeps_the_text_before_it(html):
    assert readable(f"<p>kept</p>{html}", "https://site.test/").startswith("kept")
