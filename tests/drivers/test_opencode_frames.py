"""The OpenCode driver on lists of frames, and its look at a repository. No process runs."""

import json
import subprocess
import time
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import turnkit as tk
from turnkit.core.messages import Message
from turnkit.runtime.driver import Conversation, Done, Gate, Launch, Lost, Withdrawn
from turnkit.runtime.drivers.opencode import OpenCodeDriver
from turnkit.tape.records import Finished, Handle


class Talk:
    """A driver that has opened the session `root`, and has been prompted."""

    def __init__(self, cwd="/project"):
        self.driver = OpenCodeDriver(
            Launch(str(cwd), "opencode", {}), Conversation(prewarming=True)
        )
        self.requests, self.orders = [], []
        self.take(self.driver.open())
        model = {"info": {"providerID": "p", "modelID": "m"}}
        for body in ({"id": "root"}, {"id": "rehearsal"}, model, True, {"docs": CONNECTED}):
            self.reply(body)
        self.take(self.driver.prompt(Message("user", "Go.")))
        self.feed(step("m2", "m1"), part("text", id="t"))

    def take(self, actions):
        actions = list(actions)
        self.orders += (orders := [json.loads(a) for a in actions if isinstance(a, bytes)])
        self.requests += [order for order in orders if order["type"] == "request" and order["id"]]
        return [action for action in actions if not isinstance(action, bytes)]

    def feed(self, *frames):
        lines = (json.dumps(frame).encode() for frame in frames)
        return [action for line in lines for action in self.take(self.driver.receive(line))]

    def reply(self, body, status=200):
        id = self.requests.pop(0)["id"]
        return self.feed({"type": "reply", "id": id, "status": status, "body": body})


CONNECTED = {"status": "connected"}


def step(id, prompt, **more):
    info = {"id": id, "sessionID": "root", "role": "assistant", "parentID": prompt, **more}
    return {"type": "message.updated", "info": info}


def part(type, **more):
    fields = {"id": "p", "sessionID": "root", "messageID": "m2", "type": type, **more}
    return {"type": "message.part.updated", "part": fields}


def delta(text):
    return {"type": "message.part.delta", "partID": "t", "delta": text}


def call(tool, args, session="root"):
    ids = {"id": "p", "sessionID": session, "callID": "call_0"}
    return {"type": "call", **ids, "tool": tool, "args": args}


def retry(message, seconds=1, **more):
    due = (time.time() + seconds) * 1000
    status = {"type": "retry", "attempt": 1, "message": message, "next": due, **more}
    return {"type": "session.status", "sessionID": "root", "status": status}


def test_only_the_reply_to_the_prompt_ends_an_answer_and_nothing_counts_after_it():
    talk = Talk()
    idle = {"type": "session.status", "sessionID": "root", "status": {"type": "idle"}}
    assert talk.feed(idle, {"type": "session.idle"}, delta("Hi")) == [tk.TextDelta("Hi")]
    assert talk.reply(step("m2", "m1")) == [Message("assistant", "Hi"), Done()]
    assert talk.feed(delta("late"), part("step-finish"), call("bash", {"command": "ls"})) == []
    assert talk.orders[-1] == {"type": "verdict", "id": "p", "error": "No turn is running."}


@pytest.mark.parametrize(("answered", "prompts"), [("m3", 0), ("m1", 1)])
def test_steering_that_opencode_missed_is_prompted_for(answered, prompts):
    talk = Talk()
    talk.take(talk.driver.steer("And this."))
    last = step("m4", answered, finish="stop")
    assert talk.feed(last) + talk.reply(last) == []
    actions = talk.reply({"info": {"id": "m3"}})
    assert [request["body"]["parts"] for request in talk.requests] == [[]] * prompts
    assert (talk.reply(step("m5", "m3")) if prompts else actions) == [Done()]


def test_a_retry_drops_the_text_so_far():
    talk = Talk()
    _, retrying, _ = talk.feed(delta("Half"), retry("Overloaded"), delta("Whole"))
    assert (retrying.reason, retrying.discard) == ("Overloaded", 4)
    assert talk.reply(step("m2", "m1"))[0].text == "Whole"


@pytest.mark.parametrize(
    ("message", "seconds", "more", "error"),
    [
        ("You exceeded your current quota", 2, {}, tk.QuotaExceeded),
        ("Subscribe", 2, {"action": {"reason": "free_tier_limit"}}, tk.QuotaExceeded),
        ("Slow down", 3600, {}, tk.RateLimited),
    ],
)
def test_a_hopeless_retry_is_not_waited_for(message, seconds, more, error):
    with pytest.raises(error):
        Talk().feed(retry(message, seconds, **more))


@pytest.mark.parametrize(
    ("name", "data", "error"),
    [
        ("ProviderAuthError", {}, tk.NotLoggedIn),
        ("APIError", {"statusCode": 429}, tk.RateLimited),
        ("APIError", {"statusCode": 429, "responseBody": "insufficient_quota"}, tk.QuotaExceeded),
        ("APIError", {"statusCode": 500}, tk.ModelError),
        ("ContentFilterError", {}, tk.IncompleteAnswer),
    ],
)
def test_errors_are_typed_by_their_codes(name, data, error):
    with pytest.raises(tk.TurnError) as caught:
        Talk().reply(step("m2", "m1", error={"name": name, "data": data}))
    assert type(caught.value) is error


PATCH = "*** Update File: a\n*** Move to: \ufeff.env\r\n*** Delete File: b \n"


@pytest.mark.parametrize(
    ("tool", "args", "expected"),
    [
        ("bash", {"command": "ls", "workdir": "."}, {"cwd": None}),
        ("bash", {"command": "ls", "workdir": "../x"}, {"cwd": "/x"}),
        ("read", {"filePath": "link/../a"}, {"kind": "read", "paths": ("link/../a", "a")}),
        ("glob", {"pattern": "*.py", "path": "/etc/"}, {"paths": ("/etc/*.py",)}),
        ("grep", {"pattern": "key", "include": ".env"}, {"kind": "search", "paths": (".env",)}),
        ("apply_patch", {"patchText": PATCH}, {"kind": "edit", "paths": ("a", ".env", "b")}),
        ("webfetch", {"url": "https://a.example"}, {"kind": "fetch", "url": "https://a.example"}),
        ("task", {"prompt": "Go."}, {"kind": "delegate", "standing": "bookkeeping"}),
        ("task", {"task_id": "ses_other"}, {"standing": "judged"}),
        ("docs_look_up", {}, {"name": "mcp__docs__look_up", "standing": "judged"}),
        ("new_tool", {}, {"kind": "other", "standing": "judged"}),
    ],
)
def test_calls_are_described(tool, args, expected):
    (gate,) = Talk().feed(call(tool, args))
    assert {name: getattr(gate.call, name) for name in expected} == expected


def test_a_grep_of_one_file_is_judged_as_a_search_of_its_folder(repo):
    (gate,) = Talk(repo).feed(call("grep", {"pattern": "x", "path": "app.py"}))
    assert gate.call.paths == ("app.py", str(repo))


def test_replacing_every_occurrence_is_another_effect():
    edit = {"filePath": "a", "oldString": "x", "newString": "y"}
    one, every = Talk().feed(call("edit", edit), call("edit", edit | {"replaceAll": True}))
    assert not one.call.same_effect(every.call)


def test_a_call_from_an_unknown_session_is_refused():
    talk = Talk()
    assert talk.feed(call("bash", {"command": "ls"}, "stranger")) == []
    assert "no part of the running turn" in talk.orders[-1]["error"]


def test_a_call_that_opencode_gives_up_on_is_withdrawn_or_finished():
    aborted = part("tool", state={"status": "error", "error": "Aborted"})
    talk = Talk()
    assert talk.feed(call("bash", {"command": "ls"}), aborted)[1] == Withdrawn("p")
    (gate,) = talk.feed(call("bash", {"command": "ls"}))
    talk.take(gate.reply(gate.call))
    assert talk.feed(aborted) == [Finished("p", "failed", "Aborted")]


def test_a_conversation_from_another_folder_is_never_asked_for():
    handle = Handle("opencode", "root", {"folder": "/elsewhere"})
    driver = OpenCodeDriver(Launch("/project", "opencode", {}), Conversation(handle))
    assert list(driver.open()) == [Lost()]


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=4),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=3), inner),
    max_leaves=4,
)
IMAGE = {"mime": "image/png", "url": "data:image/png;base64,AAAA"}
SAMPLES = [
    delta("a"),
    step("m2", "m1", error={"name": "APIError", "data": {"statusCode": 401}}),
    part("step-finish", tokens={"input": 1, "cache": {"read": 1}}, cost=1),
    part("tool", state={"status": "running", "metadata": {"sessionId": "child"}}),
    part("tool", state={"status": "completed", "attachments": [IMAGE]}),
    call("task", {"prompt": "Go."}),
    call("grep", {"pattern": "a", "path": "a"}),
    call("todowrite", {"todos": [{"content": "a", "status": "pending"}]}),
    call("question", {"questions": [{"question": "a", "options": [{"label": "b"}]}]}),
    retry("Busy", action={"reason": "a"}),
    {"type": "session.error", "error": {"name": "a", "data": {"message": "b"}}},
    {"type": "question.asked", "id": "q", "sessionID": "root", "tool": {"callID": "call_0"}},
    {"type": "reply", "id": 6, "status": 200, "body": step("m2", "m1")},
    {"type": "reply", "id": 6, "status": 500, "body": {"data": {"message": "a"}}},
]


def damaged(value):
    """The value, with any one piece of it replaced."""
    if isinstance(value, list):
        return JSON | damaged(value[0]).map(lambda piece: [piece])
    if not isinstance(value, dict):
        return JSON
    return JSON | st.one_of(
        damaged(inner).map(lambda piece, key=key: value | {key: piece})
        for key, inner in value.items()
    )


FRAMES = st.sampled_from(SAMPLES) | st.sampled_from([damaged(s) for s in SAMPLES]).flatmap(
    lambda strategy: strategy
)


@settings(derandomize=True, max_examples=300, deadline=None)
@given(st.lists(FRAMES.map(lambda frame: json.dumps(frame).encode()) | st.binary(), max_size=8))
def test_no_line_raises_anything_but_a_turn_error(lines):
    talk = Talk()
    for line in lines:
        with suppress(tk.TurnError):
            for action in talk.take(talk.driver.receive(line)):
                if isinstance(action, Gate):
                    assert talk.take(action.reply(action.call)) == []


def check(cwd, home, **options):
    env = {"HOME": str(home), "PATH": "/usr/bin:/bin", **options.pop("env", {})}
    OpenCodeDriver.check(Launch(str(cwd), "opencode", env, **options))


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, newline="")


@pytest.mark.parametrize(
    ("name", "text"),
    [
        (".opencode/plugin/a.js", ""),
        (".opencode/plugins/.a.ts", ""),
        (".opencode/opencode.jsonc", '\ufeff{\r\n// Ours.\r"plugin": ["a",],}'),
        ("opencode.json", '{"url": "//", "plu\\u0067ins": [{"package": "a"}]}'),
        ("opencode.json", '{"references": {"a": "owner/name"}}'),
        ("opencode.json", '{"__proto__": {"plugin": ["a"]}}'),
        ("opencode.json", '{\v"plugin": ["a"]}'),
        pytest.param("opencode.json", " " * 2_000_000, id="huge"),
    ],
)
def test_code_that_nothing_stops_is_refused_by_name_from_any_depth(repo, name, text):
    write(repo / name, text)
    (deep := repo / "a/b").mkdir(parents=True)
    with pytest.raises(tk.UntrustedProject, match=name):
        check(deep, repo.parent)
    check(deep, repo.parent, trust_project=True)


def test_the_search_for_plugins_stops_where_opencode_stops(repo):
    write(repo / "opencode.jsonc", '{/* "plugin": ["a"] */ "agent": {"plugin": {}}, "plugin": []}')
    write(repo / ".opencode/plugin/README.md", "")
    write(repo.parent / ".opencode/plugin/a.js", "")
    check(repo, "/nobody")
    (plain := repo.parent / "plain/.git").mkdir(parents=True)
    check(plain.parent, repo.parent)  # The user's own.
    with pytest.raises(tk.UntrustedProject):
        check(plain.parent, "/nobody")
    subprocess.run(["git", "init", "-q"], cwd=plain.parent, check=True)
    check(plain.parent, "/nobody")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model": "gpt-5"}, "provider/model"),
        ({"env": {"OPENCODE_CONFIG_CONTENT": "{"}}, "OPENCODE_CONFIG_CONTENT cannot be read"),
    ],
)
def test_a_bad_option_fails_before_the_start(repo, options, message):
    with pytest.raises(tk.UsageError, match=message):
        check(repo, repo.parent, **options)


def test_the_variables_that_the_users_settings_name_are_passed(tmp_path):
    config = '{"provider": {"a": {"env": ["A_KEY"], "options": {"apiKey": "{env:B_KEY}"}}}}'
    write(tmp_path / ".config/opencode/opencode.jsonc", config)
    assert set(OpenCodeDriver.named_variables({"HOME": str(tmp_path)})) == {"A_KEY", "B_KEY"}
