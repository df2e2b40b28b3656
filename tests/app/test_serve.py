import asyncio
import base64
import json
import signal
import socket
import sqlite3
import threading
import uuid
from datetime import UTC, datetime, timedelta
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.request import HTTPCookieProcessor, ProxyHandler, build_opener

import pytest
import standardwebhooks

import turnkit as tk
from tests.console.rig import chromium
from turnkit.app.config import Secret, load, open_agents
from turnkit.app.config.server import WebhookConfig
from turnkit.app.server import webhook
from turnkit.app.server.service import Service
from turnkit.app.server.tokens import load_tokens
from turnkit.app.server.webhook import Notifier, Webhook
from turnkit.fleet.schedules import Schedule, Scheduler
from turnkit.testing import Fail, Hang, Shell, Use, Write

KEY = "whsec_" + base64.b64encode(b"0123456789abcdef0123456789abcdef").decode()
ACME = "a-token-that-acme-holds"
EVERY_MINUTE = """
[[cron]]
name = "tidy"
expression = "* * * * *"
agent = "{agent}"
prompt = "Tidy up."
"""


class Server:
    """`turnkit serve`, once it has said where it listens."""

    def __init__(self, turnkit, port=0, **env):
        self._log = turnkit.home / f"{uuid.uuid4()}.log"
        with self._log.open("w") as log:
            self.child = turnkit.start("serve", "--port", port, stderr=log, env=env)
        line = self.child.stdout.readline().decode()
        assert line.startswith("Console"), self._log.read_text()
        self.link = line.split()[1]
        self.port = int(self.link.split("/")[2].split(":")[1])
        self.token = (turnkit.home / ".turnkit/token").read_text().strip()
        self._until = turnkit.until

    def request(self, path, body=None, token=None, **headers):
        headers |= {"Content-Type": "application/json", "A2A-Version": "1.0"}
        if token := self.token if token is None else token:
            headers["Authorization"] = f"Bearer {token}"
        connection = HTTPConnection("127.0.0.1", self.port, timeout=90)
        try:
            connection.request("POST" if body else "GET", path, body and json.dumps(body), headers)
            reply = connection.getresponse()
            text = reply.read().decode()
        finally:
            connection.close()
        return reply.status, json.loads(text) if text.startswith("{") else text

    def send(self, agent, text, wait=True, **options):
        message = {"messageId": str(uuid.uuid4()), "role": "ROLE_USER", "parts": [{"text": text}]}
        body = {"message": message, "configuration": {"returnImmediately": not wait}}
        status, reply = self.request(f"/agents/{agent}/message:send", body, **options)
        return reply["task"] if status == 200 else status

    def console(self, call, **fields):
        opener = build_opener(ProxyHandler({}), HTTPCookieProcessor())
        api = f"http://127.0.0.1:{self.port}/console/api"
        with opener.open(f"{api}/sign_in", self.token.encode()) as reply:
            opener.addheaders = [("turnkit-key", json.load(reply)["key"])]
        with opener.open(f"{api}/{call}", json.dumps(fields).encode()) as reply:
            return json.load(reply)

    def logged(self, message, **fields):
        def found():
            lines = map(json.loads, self.log.split("\n")[:-1])
            return [line for line in lines if line | fields | {"message": message} == line]

        self._until(lambda: found() or self.child.poll() is not None)
        assert found(), self.log
        return found()[0]

    @property
    def log(self):
        return self._log.read_text()

    def stop(self):
        self.child.send_signal(signal.SIGTERM)
        assert self.child.wait(90) == 0, self.log


@pytest.fixture
def configure(turnkit, model):
    def write(more="", agent=""):
        table = f'model = "scripted"\nbase_url = "{model.base_url}"\n'
        (folder := turnkit.home / ".turnkit").mkdir(exist_ok=True)
        text = f"[agents.helper]\n{table}{agent}\n[agents.other]\n{table}{more}"
        (folder / "config.toml").write_text(text)
        return folder / "config.toml"

    write()
    return write


def store_of(turnkit):
    return f"sqlite:///{turnkit.home}/.local/share/turnkit/tapes.db"


def miss_a_tick(turnkit):
    """As if a server had last run two minutes ago, so that no test waits for a whole minute."""

    async def look():
        before = datetime.now(UTC) - timedelta(minutes=2)
        async with tk.build("m", base_url=turnkit.embedded[-1], store=store_of(turnkit)) as kit:
            schedule = Schedule("tidy", "* * * * *", "Tidy up.")
            await Scheduler(kit.agent, [schedule], clock=lambda: before).look()

    (thread := threading.Thread(target=asyncio.run, args=[look()])).start()
    thread.join()


@pytest.fixture
def receiver():
    """A webhook that checks signatures with the reference library. `statuses` are its replies."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["content-length"]))
            message = standardwebhooks.Webhook(KEY).verify(body, dict(self.headers))
            server.posts.append((self.headers["webhook-id"], message))
            self.send_response(server.statuses.pop(0) if server.statuses else 204)
            self.end_headers()

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.posts, server.statuses = [], []
        server.url = f"http://127.0.0.1:{server.server_port}/hook"
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def test_each_agent_is_served_behind_a_token_and_logs_keep_no_content(turnkit, configure, model):
    callers = '[[server.callers]]\nname = "acme"\ntoken = { env = "ACME" }'
    configure(f'description = "Does the rest."\n{callers}', 'policy = { mode = "full" }')
    server = Server(turnkit, ACME=ACME)
    assert server.link == f"http://127.0.0.1:{server.port}/#token={server.token}"
    assert (turnkit.home / ".turnkit/token").stat().st_mode & 0o777 == 0o600
    assert server.request("/healthz", token="", Host="10.0.0.7") == (200, {"status": "alive"})
    assert server.request("/readyz", token="") == (200, {"status": "ready"})

    _, card = server.request("/agents/other/.well-known/agent-card.json", token="")
    assert (card["name"], card["description"]) == ("other", "Does the rest.")
    assert card["supportedInterfaces"][0]["url"] == f"http://127.0.0.1:{server.port}/agents/other"
    assert server.send("helper", "Hello.", token="") == 401
    assert server.send("helper", "Hello.", Host="evil.example") == 421
    assert server.request("/agents/helper/approvals", token=ACME)[0] == 403
    assert server.request("/agents/helper/approvals") == (200, {"approvals": []})

    model.play(Shell("echo PRIVATE-input"), "PRIVATE-answer", Fail(400, "PRIVATE-echo"))
    task = server.send("helper", "PRIVATE-prompt", token=ACME)
    assert task["artifacts"][0]["parts"][0]["text"] == "PRIVATE-answer"
    assert server.send("other", "PRIVATE-prompt")["status"]["state"] == "TASK_STATE_FAILED"
    server.request("/agents/helper/message:send", {"message": {"role": "PRIVATE-role"}})
    server.request(f"/agents/helper/tasks/PRIVATE-id?token={server.token}")
    server.request(f"/%23token={server.token}")
    server.stop()
    server.logged("turn ended", agent="helper", caller="acme", status="completed", tokens=220)
    server.logged("turn ended", agent="other", caller="owner", error="model_error")
    server.logged("request", route="/agents/helper/message:send", status=401)
    assert not [word for word in ("PRIVATE", ACME, server.token) if word in server.log]


def test_the_command_runs_turns_on_a_named_remote_agent_and_on_no_other(turnkit, configure, model):
    server = Server(turnkit)
    (path := turnkit.home / "remote.toml").write_text(
        "".join(
            f'[agents.{name}]\nurl = "http://127.0.0.1:{server.port}/agents/{name}"\n'
            'token = { file = ".turnkit/token" }\n'
            for name in ("other", "mistyped")
        )
    )
    flags = "--config", path, "--store", turnkit.home / "own.db"
    model.play("One.", "Two.")
    assert turnkit("run", *flags, "-a", "other", "--tape", "job", "First").stdout == "One.\n"
    assert turnkit("run", *flags, "--tape", "job", "Second").stdout == "Two.\n"
    assert "First" in model.requests[-1].text
    assert server.request("/.well-known/agent-card.json")[0] == 404
    assert "404" in turnkit("run", *flags, "-a", "mistyped", "Third", status=1).stderr
    assert len(model.requests) == 2
    server.stop()


def test_a_signal_drains_and_the_next_start_goes_on(turnkit, configure, model):
    configure(agent='policy = { mode = "full" }')
    quick = Shell("touch began; until [ -e go ]; do sleep 0.02; done")
    model.play(Hang(), quick, "Quick.", "Slow.")
    server = Server(turnkit)
    slow = server.send("helper", "Take long.", wait=False)
    turnkit.until(lambda: model.requests)
    quick = server.send("helper", "Be quick.", wait=False)
    turnkit.until((turnkit.repo / "began").exists)

    server.child.send_signal(signal.SIGTERM)
    server.logged("draining", turns=2)
    assert server.request("/readyz") == (503, {"status": "draining"})
    assert server.send("helper", "One more.") == 503
    (turnkit.repo / "go").touch()
    server.logged("turn ended", turn=quick["id"], status="completed")
    server.stop()
    server.logged("turn suspended", turn=slow["id"])

    again = Server(turnkit, server.port)
    assert (again.token, again.link) == (server.token, f"http://127.0.0.1:{server.port}/")
    again.logged("turn ended", turn=slow["id"], status="completed")
    _, task = again.request(f"/agents/helper/tasks/{slow['id']}")
    assert task["artifacts"][0]["parts"][0]["text"] == "Slow."
    again.stop()


def test_a_scheduled_approval_is_posted_and_any_decision_resumes_it(
    turnkit, configure, model, receiver
):
    hook = f'[server.webhook]\nurl = "{receiver.url}"\nsecret = {{ env = "KEY" }}\n'
    configure(hook + EVERY_MINUTE.format(agent="helper"))
    model.play(Write("notes.txt", "PRIVATE"), otherwise="Done.")
    miss_a_tick(turnkit)
    server = Server(turnkit, KEY=KEY)
    server.logged("webhook delivered")
    [(_, message)] = receiver.posts
    data = message["data"]
    assert (message["type"], data["kind"], data["caller"]) == (
        "approval.requested",
        "edit",
        "cron:tidy",
    )
    assert "PRIVATE" not in json.dumps(message)

    [row] = server.console("schedules")
    assert (row["name"], row["last_tape"]) == ("tidy", data["tape"])

    turnkit("approve", data["request_id"])
    server.logged("turn ended", turn=data["turn_id"], status="completed")
    assert (turnkit.repo / "notes.txt").read_text() == "PRIVATE"
    server.stop()


async def test_from_init_to_an_edit_approved_in_the_browser_after_a_restart(turnkit, model):
    notes = turnkit.repo / "notes.txt"
    model.play(otherwise=lambda _: "Tidied." if notes.exists() else Write(notes, "All is tidy.\n"))
    turnkit("init")
    with (turnkit.home / ".turnkit/config.toml").open("a") as config:
        config.write(EVERY_MINUTE.format(agent="claude"))
    miss_a_tick(turnkit)
    first = Server(turnkit)
    waiting = first.logged("turn ended", agent="claude", caller="cron:tidy", status="waiting")
    first.stop()

    second = Server(turnkit, first.port)
    async with chromium() as browser:
        page = await browser.new_page()
        await page.goto(first.link)
        await page.get_by_text("All is tidy.").first.wait_for()
        assert not notes.exists()
        await page.get_by_role("link", name=waiting["tape"]).click()
        await page.get_by_role("button", name="Allow", exact=True).click()
        await page.get_by_text("Tidied.").first.wait_for(timeout=90_000)
    second.logged("turn ended", turn=waiting["turn"], status="completed")
    assert notes.read_text() == "All is tidy.\n"
    second.stop()
    assert turnkit.processes() == []


def test_what_stops_it_from_starting_is_one_line(turnkit, configure):
    def refusal(*words, status=2, **options):
        done = turnkit("serve", *(words or ("--port", 0)), status=status, **options)
        [line] = done.stderr.splitlines()
        return line

    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert f"port {port} is in use" in refusal("--port", port, status=1)
    (junk := turnkit.home / "junk.db").write_text("This is no database.\n" * 50)
    assert "junk.db" in refusal("--port", 0, "--store", junk, status=1)
    (site := turnkit.home / "site").mkdir()
    (site / "sitecustomize.py").write_text("import sys; sys.modules['uvicorn'] = None")
    assert 'pip install "turnkit[server]"' in refusal(env={"PYTHONPATH": str(site)})
    configure('[server.webhook]\nurl = "http://127.0.0.1:1"\nsecret = { env = "KEY" }')
    assert "server.webhook.secret: give 24 bytes" in refusal(env={"KEY": "hunter2"})
    configure().unlink()
    assert 'run "turnkit init"' in refusal()


@pytest.fixture
def settings(configure, turnkit, monkeypatch):
    monkeypatch.setenv("HOME", str(turnkit.home))
    monkeypatch.chdir(turnkit.repo)
    return lambda *texts: load(configure(*texts), f"sqlite:///{turnkit.home}/tapes.db")


def test_a_weak_token_is_refused(settings, turnkit, monkeypatch):
    token = load_tokens(settings().server).owner
    caller = '[[server.callers]]\nname = "acme"\ntoken = { env = "ACME" }'
    for given, cause in (("short", "at least 16"), (token, "'owner' has the same token")):
        monkeypatch.setenv("ACME", given)
        with pytest.raises(tk.UsageError, match=rf"server.callers\[1\].token: .*{cause}"):
            load_tokens(settings(caller).server)
    (turnkit.home / ".turnkit/token").chmod(0o644)
    with pytest.raises(tk.UsageError, match="chmod 600"):
        load_tokens(settings().server)


@pytest.mark.parametrize(
    ("limit", "step", "code"),
    [
        ("budget = { tokens = 50 }", Shell("ls"), "budget_exceeded"),
        ("timeout = 0.2", Hang(), "turn_timeout"),
    ],
)
def test_an_agents_limits_bind_turns_from_everywhere(turnkit, configure, model, limit, step, code):
    configure(EVERY_MINUTE.format(agent="helper"), limit)
    model.play(otherwise=step)
    miss_a_tick(turnkit)
    server = Server(turnkit)
    server.send("helper", "Go.")
    server.logged("turn ended", caller="owner", error=code)
    server.logged("turn ended", caller="cron:tidy", error=code)
    server.console("start", agent="helper", prompt="Go.")
    server.logged("turn ended", caller="console", error=code)
    server.stop()


async def test_readiness_fails_with_the_store_and_liveness_does_not(settings, turnkit):
    async def status(path):
        async def send(message):
            sent.append(message)

        sent = []
        await service.app(
            {"type": "http", "method": "GET", "path": path, "client": None}, None, send
        )
        return sent[0]["status"]

    async with open_agents(config := settings()) as agents:
        service = Service(config, agents, load_tokens(config.server), "http://localhost")
        assert await status("/readyz") == 200
        database = sqlite3.connect(turnkit.home / "tapes.db", isolation_level=None)
        database.execute("alter table turnkit_tapes rename to gone")
        assert (await status("/readyz"), await status("/healthz")) == (503, 200)
        database.execute("alter table gone rename to turnkit_tapes")
        database.close()
        assert await status("/readyz") == 200


@pytest.fixture
def desk(build, model, sqlite_url, receiver, monkeypatch):
    """Makes requests wait, and looks for them as a server that has just started would."""

    @tk.tool(approval=True)
    async def refund(cents: int) -> str:
        return "paid"

    @tk.tool(idempotent=True)
    async def consult(ctx: tk.Context) -> str:
        return await ctx.ask("Which PRIVATE order?")

    class Desk:
        agent = build(store=sqlite_url, tools=[refund, consult]).agent

        async def ask(self, interactions=None):
            return await self.agent.run("Go.", interactions=interactions or tk.Defer())

        async def look(self, include_input=False):
            hook = Webhook(WebhookConfig(receiver.url, Secret("KEY"), include_input))
            async with tk.Tapes(sqlite_url) as tapes:
                await Notifier(tapes, hook, "http://localhost").look()
            return len(receiver.posts)

    monkeypatch.setenv("KEY", KEY)
    monkeypatch.setattr(webhook, "RETRY_DELAYS", (0, 0, 3600))
    model.play(Use("refund", cents=700), "Done.")
    return Desk()


async def test_a_post_is_repeated_across_restarts_until_it_is_taken(desk, receiver):
    receiver.statuses += [500, 302]
    await desk.ask()
    assert [await desk.look(include_input=True) for _ in range(4)] == [1, 2, 3, 3]
    assert receiver.posts == receiver.posts[:1] * 3
    assert receiver.posts[0][1]["data"]["input"] == {"cents": 700}


@pytest.mark.parametrize(
    ("status", "delays", "posts"), [(500, (0, 0), 3), (500, (0, 3600), 2), (410, (0, 0), 1)]
)
async def test_repeats_are_spaced_and_end(desk, receiver, monkeypatch, status, delays, posts):
    monkeypatch.setattr(webhook, "RETRY_DELAYS", delays)
    receiver.statuses += [status] * 9
    await desk.ask()
    assert [await desk.look() for _ in range(5)][-1] == posts


async def test_a_question_is_posted_without_its_text(desk, model, receiver):
    model.play(Use("consult"))
    await desk.ask()
    await desk.look()
    [(_, message)] = receiver.posts
    assert message["type"] == "question.asked"
    assert "PRIVATE" not in json.dumps(message)


async def test_replicas_post_each_request_once(desk, model, receiver, monkeypatch):
    monkeypatch.setattr(webhook, "MAX_POSTS", 2)
    model.play([Use("refund", cents=cents) for cents in range(5)])
    await desk.ask()
    await asyncio.gather(*(desk.look() for _ in range(3)))
    assert len(receiver.posts) == len(dict(receiver.posts)) == await desk.look() == 5


async def test_a_decided_request_is_posted_no_more_and_leaves_no_mark(desk, receiver):
    receiver.statuses.append(500)
    [request] = (await desk.ask()).pending
    await desk.look()
    await desk.agent.tapes.decide(request.id, tk.Deny(), by="ops")
    assert await desk.look() == 1
    assert await desk.agent.tapes.marks("webhook/") == []


async def test_a_request_that_someone_is_being_asked_is_not_posted(desk):
    async def at_a_terminal(request):
        return tk.Allow() if await desk.look() == 0 else tk.Deny()

    assert (await desk.ask(at_a_terminal)).denied == ()
