"""The Codex driver on lists of frames, for the orders and faults that a real run seldom shows."""

import difflib
import json
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import turnkit as tk
from turnkit.core.messages import Message
from turnkit.runtime.driver import Conversation, Done, Gate, Launch, Lost, Ready, Withdrawn
from turnkit.runtime.drivers.codex import CodexDriver
from turnkit.runtime.drivers.codex.frames import Item, Params
from turnkit.runtime.drivers.codex.replay import patched
from turnkit.tape.records import Finished, Handle, Spent

OPENED = {
    "thread": {"id": "root"},
    "model": "m",
    "approvalPolicy": "untrusted",
    "approvalsReviewer": "user",
    "sandbox": {"type": "dangerFullAccess"},
}
APPROVAL = "item/commandExecution/requestApproval"


class Server:
    """Plays Codex's side. `sent` has the driver's frames, and a method gives the rest."""

    def __init__(self, handle=None):
        launch = Launch("/nowhere", "codex", {"SHELL": "/own/zsh"})
        self.driver, self.sent = CodexDriver(launch, Conversation(handle)), []
        self.take(self.driver.open())
        for result in ({}, {"data": [{"hooks": []}]}, {"config": {}}):
            self.answer(result=result)

    def take(self, actions):
        actions = list(actions)
        self.sent += [json.loads(each) for each in actions if isinstance(each, bytes)]
        return [each for each in actions if not isinstance(each, bytes)]

    def send(self, **frame):
        return self.take(self.driver.receive(json.dumps(frame).encode()))

    def answer(self, **outcome):
        return self.send(id=self.sent[-1]["id"], **outcome)

    def say(self, method, id=None, thread="root", **params):
        return self.send(method=method, id=id, params={"threadId": thread, **params})

    def end(self, turn="t", thread="root", status="completed", **more):
        return self.say(
            "turn/completed", thread=thread, turn={"id": turn, "status": status, **more}
        )


def answering():
    server = Server()
    assert isinstance(server.answer(result=OPENED)[0], Ready)
    server.take(server.driver.prompt(Message("user", "Go.")))
    server.answer(result={"turn": {"id": "t"}})
    return server


@pytest.mark.parametrize(
    "held", [{"approvalPolicy": "never"}, {"approvalsReviewer": "auto_review"}, {"sandbox": {}}]
)
def test_a_thread_that_would_not_ask_is_never_ready(held):
    with pytest.raises(tk.ProtocolError, match="the gate would miss calls"):
        Server().answer(result=OPENED | held)


def test_only_a_missing_thread_is_lost():
    handle = Handle("codex", "old")
    assert Server(handle).answer(error={"message": "no rollout found for old"}) == [Lost()]
    with pytest.raises(tk.ProtocolError, match="disk is full"):
        Server(handle).answer(error={"message": "the disk is full"})


@pytest.mark.parametrize(
    ("wrapped", "line"),
    [
        ("/bin/bash -lc 'ls -a'", "ls -a"),
        ("/own/zsh -c ls", "ls"),
        ("/nowhere/bash -lc ls", None),
        ("/bin/../nowhere/bash -lc ls", None),
        ("bash -lc ls", None),
        ("/usr/bin/python -c ls", None),
        ("/bin/bash -lc 'ls", None),
    ],
)
def test_only_a_known_shell_is_unwrapped(wrapped, line):
    [gate] = answering().say(APPROVAL, 0, itemId="c", command=wrapped)
    assert gate.call.command == (line or wrapped)


def test_a_request_is_refused_if_it_is_unknown_or_between_turns():
    server = answering()
    assert server.say("new/request", 0) == server.say(APPROVAL, 1, thread="other") == []
    assert server.end() == [Done()]
    assert server.say(APPROVAL, 2, itemId="c", command="ls") == []
    assert [frame["id"] for frame in server.sent if "error" in frame] == [0, 1, 2]


def test_a_request_that_codex_resolves_itself_is_withdrawn():
    server = answering()
    server.say(APPROVAL, 0, itemId="c", command="ls")
    assert server.say("serverRequest/resolved", requestId=0) == [Withdrawn("c")]


def test_a_total_that_is_carried_over_or_repeated_is_not_spent():
    def report(turn, total):
        usage = {"total": {"inputTokens": total}, "last": {"inputTokens": 9}}
        return server.say("thread/tokenUsage/updated", turnId=turn, tokenUsage=usage)

    server = answering()
    assert report("earlier", 500) == report("t", 500) == []
    assert report("t", 530) == [Spent(tk.Usage(30), "m")]


def test_steering_that_misses_its_turn_is_waited_for():
    server = answering()
    server.take(server.driver.steer("Also this."))
    assert server.end() == server.answer(result={"turn": {"id": "u"}}) == server.end() == []
    assert server.end("u") == [Done()]


def test_a_subagent_is_gated_first_and_waited_for():
    server = answering()
    spawn = {"type": "subAgentActivity", "id": "d", "kind": "started", "agentThreadId": "sub"}
    assert server.say("turn/started", thread="sub", turn={"id": "s"}) == []
    [gate] = server.say("item/completed", item=spawn)
    assert server.say("item/agentMessage/delta", thread="sub", delta="Hi") == server.end() == []
    server.take(gate.reply(gate.call))
    assert server.answer(result={}) == [tk.TextDelta("Hi", "d")]
    assert server.end("s", "sub") == [Finished("d", "completed"), Done()]


def test_a_subagent_that_is_given_more_work_is_a_new_call():
    server = answering()
    message = {"type": "subAgentActivity", "id": "d", "kind": "interacted", "agentThreadId": "sub"}
    assert server.say("item/completed", item=message) == []
    [gate] = server.say("turn/started", thread="sub", turn={"id": "s"})
    assert (type(gate), gate.call.kind, gate.call.id) == (Gate, "delegate", "s")


def test_a_retry_discards_the_unfinished_message():
    server = answering()
    server.say("item/agentMessage/delta", delta="Half")
    [retrying] = server.say("error", error={"message": "cut"}, willRetry=True)
    assert (retrying.attempt, retrying.discard) == (1, 4)


@pytest.mark.parametrize(
    ("info", "kind", "retryable"),
    [
        ("usageLimitExceeded", tk.QuotaExceeded, False),
        ({"responseTooManyFailedAttempts": {"httpStatusCode": 429}}, tk.RateLimited, True),
        ({"httpConnectionFailed": {"httpStatusCode": 401}}, tk.NotLoggedIn, False),
        ({"httpConnectionFailed": {"httpStatusCode": 404}}, tk.ModelError, False),
        ({"httpConnectionFailed": {"httpStatusCode": None}}, tk.ModelError, True),
        ("somethingNew", tk.ModelError, False),
    ],
)
def test_a_failure_is_typed_by_its_code(info, kind, retryable):
    with pytest.raises(tk.TurnError) as raised:
        answering().end(status="failed", error={"message": "No.", "codexErrorInfo": info})
    assert (type(raised.value), raised.value.retryable) == (kind, retryable)


WORDS = st.sampled_from(["root", "sub", "t", "started", "failed", "completed", "fileChange", "'"])
JUNK = st.recursive(
    st.none() | st.booleans() | st.integers(0, 6) | WORDS,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(WORDS, inner, max_size=2),
    max_leaves=3,
)


def fields(struct, **required):
    names = st.sampled_from(struct.__struct_encode_fields__)
    extra = st.dictionaries(names, WORDS | JUNK, max_size=2)
    return st.builds(dict.__or__, st.fixed_dictionaries(required), extra)


METHODS = st.sampled_from(
    f"""{APPROVAL} item/fileChange/requestApproval mcpServer/elicitation/request item/tool/call
    item/tool/requestUserInput item/started item/completed item/agentMessage/delta turn/started
    turn/completed turn/plan/updated thread/tokenUsage/updated serverRequest/resolved
    error""".split()
)
TURNS = st.fixed_dictionaries({"id": WORDS, "status": WORDS})
PARAMS = fields(Params, threadId=WORDS, turn=TURNS, item=fields(Item, type=WORDS, id=WORDS))
FRAMES = st.fixed_dictionaries(
    {"method": METHODS | st.none(), "params": PARAMS | JUNK}, optional={"id": JUNK, "result": JUNK}
)


@settings(derandomize=True, deadline=None, max_examples=150)
@given(st.lists(st.binary() | FRAMES.map(lambda frame: json.dumps(frame).encode()), max_size=8))
def test_no_line_raises_anything_but_a_turn_error(lines):
    server = answering()
    server.take(server.driver.steer("Leave a request open."))
    for line in lines:
        with suppress(tk.TurnError):
            server.take(server.driver.receive(line))


TEXTS = st.text("ab-+@\\ \n", max_size=40)


@settings(derandomize=True, deadline=None)
@given(TEXTS, TEXTS, st.integers(0, 2))
def test_a_replayed_diff_gives_the_new_text(old, new, context):
    lines = list(difflib.unified_diff(old.splitlines(True), new.splitlines(True), n=context))[2:]
    ended = (line if line[-1] == "\n" else f"{line}\n\\ No newline\n" for line in lines)
    assert patched(old.encode(), "".join(ended).encode()) == new.encode()
