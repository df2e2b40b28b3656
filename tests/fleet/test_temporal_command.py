"""`turnkit worker` and `[temporal]`, as someone sets them up."""

import asyncio
import socket
import ssl
import subprocess
import sys
from contextlib import suppress

import pytest

import turnkit as tk
from turnkit.app.config import AgentConfig, load, open_agents

AGENT = '[agents.clerk]\nmodel = "scripted"\nbase_url = "http://127.0.0.1:{port}/v1"\n'


@pytest.fixture
def deaf():
    """A port of ours on which nothing listens."""
    with socket.socket() as bound:
        bound.bind(("127.0.0.1", 0))
        yield bound.getsockname()[1]


@pytest.fixture
def write(tmp_path, sqlite_url, deaf):
    def config(text):
        path = tmp_path / "config.toml"
        path.write_text(f'tape.store = "{sqlite_url}"\n{text}'.format(port=deaf))
        return path

    return config


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (AGENT, "needs a [temporal] table"),
        ("[temporal]", "names no agent"),
        (AGENT + '[temporal]\naddress = "ADDRESS"\nnamespace = "nowhere"', "nowhere"),
        (AGENT + '[temporal]\naddress = "127.0.0.1:{port}"', "cannot be used: Connection refused"),
    ],
)
def test_a_worker_that_cannot_start_says_why(write, temporal_server, text, cause):
    text = text.replace("ADDRESS", temporal_server.address)
    command = [sys.executable, "-m", "turnkit", "worker", "--config", write(text)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert done.returncode in (1, 2)
    assert cause in done.stderr.splitlines()[-1]


async def test_only_an_agent_as_the_workers_have_it_is_handed_to_them(write, tmp_path):
    config = load(write(AGENT + '[temporal]\naddress = "127.0.0.1:{port}"'))
    async with open_agents(config) as agents:

        def handed(**flags):
            return bool(
                agents.make("clerk", config.named("clerk") | AgentConfig(**flags)).dispatcher
            )

        assert [handed(), handed(workspace=tmp_path), handed(model="other")] == [True, True, False]


async def test_both_sides_of_tls_show_their_certificates(write, tmp_path, temporal_server):
    certificate, key = tmp_path / "cert.pem", tmp_path / "key.pem"
    make = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test"
    names = "-addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=critical,CA:FALSE"
    command = [*make.split(), *names.split(), "-out", certificate, "-keyout", key]
    await asyncio.to_thread(subprocess.run, command, check=True, capture_output=True)
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=certificate)
    context.load_cert_chain(certificate, key)
    context.verify_mode = ssl.CERT_REQUIRED
    context.set_alpn_protocols(["h2"])

    async def copy(reader, writer):
        with suppress(OSError, asyncio.CancelledError):
            while data := await reader.read(65536):
                writer.write(data)
        writer.close()

    async def decrypt(reader, writer):
        inner = await asyncio.open_connection(*temporal_server.address.split(":"))
        await asyncio.gather(copy(reader, inner[1]), copy(inner[0], writer))

    async with await asyncio.start_server(decrypt, "127.0.0.1", 0, ssl=context) as proxy:
        table = f'[temporal]\naddress = "127.0.0.1:{proxy.sockets[0].getsockname()[1]}"\n'
        own = 'tls.certificate = "cert.pem"\ntls.key.file = "key.pem"\n'
        with pytest.raises(tk.TurnkitError, match=r"cannot be used: InvalidCertificate\(\w+\)$"):
            await load(write(table + own)).temporal.make().client()
        client = await load(write(table + own + 'tls.ca = "cert.pem"')).temporal.make().client()
        assert await client.service_client.check_health()
