"""The Claude Code driver as a function of frames."""

import json
import os
import stat
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import turnkit as tk
from turnkit.core.messages import Message, ToolSpec
from turnkit.runtime.driver import Conversation, Done, Gate, Launch, Lost, Ready, Withdrawn
from turnkit.runtime.drivers.claude import ClaudeDriver
from turnkit.runtime.drivers.claude.startup import GUIDANCE
from turnkit.runtime.providers import child_environment
from turnkit.tape.records import Finished, Handle
from turnkit.turn.guidance import MAX_GUIDANCE_BYTES, guidance

CWD = "/nowhere"
ATTACHED = {"hooks_applied": True, "hook_on_failure_supported": True}


def feed(driver, *frames):
    return [action for frame in frames for action in driver.receive(json.dumps(frame).encode())]


def opened(**facts):
    response = {"subtype": "success", "request_id": "initialize", "response": facts}
    return {"type": "control_response", "response": response}


def request(subtype, **fields):
    return {"type": "control_request", "request_id": "r", "request": {"subtype": subtype, **fields}}


def hook(name, cwd=CWD, **input):
    call = {"tool_use_id": "c", "tool_name": name, "tool_input": input, "cwd": cwd}
    return request("hook_callback", input=call)


def tool_result(content):
    block = {"type": "tool_result", "tool_use_id": "c", "content": content}
    return {"type": "user", "message": {"content": [block]}}


def result(*prompts, **fields):
    uuids = [json.loads(line)["uuid"] for line in prompts]
    return {"type": "result", "user_message_uuids": uuids, **fields}


def started():
    launch = Launch(CWD, "claude", {}, tools=(ToolSpec("add", "Add.", {}),))
    driver = ClaudeDriver(launch, Conversation())
    feed(driver, opened(**ATTACHED))
    (prompt,) = driver.prompt(Message("user", "Go."))
    return driver, prompt


@pytest.mark.parametrize(
    ("frame", "facts"),
    [
        (hook("Bash", command="ls"), {"kind": "shell", "command": "ls", "cwd": None}),
        (hook("Bash", "/other", command="ls"), {"cwd": "/other"}),
        (hook("Glob", path="/etc", pattern="*.d"), {"kind": "search", "paths": ("/etc/*.d",)}),
        (hook("Grep", glob="*.{c,h},.env"), {"paths": (".", "./*.{c,h}", "./.env")}),
        (hook("WebFetch", url="https://a.test"), {"kind": "fetch", "url": "https://a.test"}),
        (hook("NotebookEdit", notebook_path="n.ipynb"), {"kind": "edit", "paths": ("n.ipynb",)}),
        (hook("Skill", skill="x"), {"kind": "delegate", "standing": "judged"}),
        (hook("Novel"), {"kind": "other", "standing": "judged"}),
        (hook("mcp__turnkit__other__add"), {"kind": "other", "standing": "judged"}),
    ],
)
def test_a_call_is_described(frame, facts):
    (gate,) = feed(started()[0], frame)
    assert {name: getattr(gate.call, name) for name in facts} == facts


@pytest.mark.parametrize("field", ["tool_use_id", "tool_name", "tool_input", "cwd"])
def test_a_call_that_a_tape_could_not_read_back_fails_the_turn(field):
    frame = hook("Novel")
    frame["request"]["input"][field] = [1]
    with pytest.raises(tk.ProtocolError, match="cannot be read"):
        feed(started()[0], frame)


def test_replacing_everywhere_is_another_effect_than_replacing_once():
    edit = {"file_path": "a", "old_string": "x", "new_string": "y"}
    once, everywhere = feed(started()[0], hook("Edit", **edit), hook("Edit", **edit, replace_all=1))
    assert not once.call.same_effect(everywhere.call)


def test_done_waits_for_every_prompt_and_an_unprompted_result_is_not_enough():
    driver, prompt = started()
    (steering,) = driver.steer("Also this.")
    assert feed(driver, result(), result(prompt)) == []
    assert feed(driver, result(steering)) == [Done()]


def test_a_call_between_turns_does_not_reach_the_gate():
    driver, prompt = started()
    feed(driver, result(prompt))
    (reply,) = feed(driver, hook("Bash", command="ls"))
    assert b'"defer"' in reply


def test_a_call_that_is_offered_again_is_refused_before_ready():
    driver = ClaudeDriver(Launch(CWD, "claude", {}), Conversation(Handle("claude", "s")))
    offer = opened(**ATTACHED, resumes_deferred_tool=True), hook("Bash", command="ls")
    assert [type(action) for action in feed(driver, *offer, result())] == [bytes, Ready]


def test_a_conversation_that_no_longer_holds_its_parked_call_is_lost():
    conversation = Conversation(Handle("claude", "s"), replay=(tk.Call("c", "Bash"),))
    assert feed(ClaudeDriver(Launch(CWD, "claude", {}), conversation), opened(**ATTACHED)) == [
        Lost()
    ]


def test_a_request_is_withdrawn_and_an_unknown_one_is_refused():
    cancel = {"type": "control_cancel_request", "request_id": "r"}
    gate, withdrawn, refusal = feed(started()[0], hook("Novel"), cancel, request("novel"))
    assert isinstance(gate, Gate)
    assert withdrawn == Withdrawn("c")
    assert json.loads(refusal)["response"]["subtype"] == "error"


def test_a_result_with_half_a_character_and_an_image_is_read():
    driver, _ = started()
    (gate,) = feed(driver, hook("Read", file_path="a"))
    gate.reply(gate.call)
    image = {"type": "image", "source": {"media_type": "image/gif", "data": "R0lG"}}
    assert feed(driver, tool_result([{"type": "text", "text": "a\ud83d"}, image])) == [
        Finished("c", "completed", "a\ufffd", (tk.Image(b"GIF", "image/gif"),))
    ]


@pytest.mark.parametrize(
    ("code", "fields", "error", "retryable"),
    [
        ("rate_limit", {"result": "Slow down."}, tk.RateLimited, True),
        ("rate_limit", {"result": "You've hit your session limit"}, tk.QuotaExceeded, False),
        ("max_output_tokens", {}, tk.IncompleteAnswer, False),
        ("invalid_request", {"stop_reason": "refusal"}, tk.IncompleteAnswer, False),
        ("invalid_request", {"terminal_reason": "prompt_too_long"}, tk.ContextOverflow, False),
        ("server_error", {}, tk.ModelError, True),
        ("novel", {}, tk.ModelError, False),
    ],
)
def test_a_failure_is_typed_and_is_not_the_models_text(code, fields, error, retryable):
    driver, prompt = started()
    assert feed(driver, {"type": "assistant", "error": code, "message": {"content": "No."}}) == []
    with pytest.raises(tk.TurnError) as raised:
        feed(driver, result(prompt, subtype="success", is_error=True, **fields))
    assert (type(raised.value), raised.value.retryable) == (error, retryable)


@pytest.mark.parametrize("frame", [opened(hooks_applied=False), result(is_error="maybe")])
def test_what_would_leave_the_turn_ungated_or_waiting_is_an_error(frame):
    with pytest.raises(tk.ProtocolError):
        feed(started()[0], frame)


def test_secrets_stay_out_of_argv(tmp_path):
    servers = {"docs": tk.McpServer(url="https://a.test", headers={"Key": "hunter2"})}
    launch = Launch(CWD, "claude", {}, instructions="hunter2", mcp_servers=servers)
    assert "hunter2" not in str(ClaudeDriver(launch, Conversation()).command(str(tmp_path)).argv)
    (file,) = (path for path in tmp_path.iterdir() if "hunter2" in path.read_text())
    assert stat.S_IMODE(file.stat().st_mode) == 0o600


def test_cloud_variables_pass_only_where_that_cloud_is_used(tmp_path, monkeypatch):
    for name in ("AWS_PROFILE", "CLAUDE_CODE_SESSION_ID"):
        monkeypatch.setenv(name, "x")
    own = {"CLAUDE_CONFIG_DIR": str(tmp_path)}
    env = child_environment(ClaudeDriver, CWD, own)
    assert not {"AWS_PROFILE", "CLAUDE_CODE_SESSION_ID"} & env.keys()
    assert not ClaudeDriver.logged_in(env)
    settings = '\ufeff{"env": {"CLAUDE_CODE_USE_BEDROCK": "1"}}\r\n'
    (tmp_path / "settings.json").write_text(settings, "utf-8")
    assert "AWS_PROFILE" in child_environment(ClaudeDriver, CWD, own)
    assert ClaudeDriver.logged_in(env)


def test_instructions_come_once_from_the_root_down_and_are_bounded(repo):
    (repo / "AGENTS.md").write_bytes(b"\xef\xbb\xbfRoot.\r\n@AGENTS.md")
    (repo / "CLAUDE.md").symlink_to("AGENTS.md")
    (repo / ".env").write_text("hunter2")
    (repo / "CLAUDE.local.md").symlink_to(".env")
    (repo / "sub").mkdir()
    os.mkfifo(repo / "sub/CLAUDE.md")
    (repo / "sub/AGENTS.md").write_text("x" * 10 * MAX_GUIDANCE_BYTES)
    root, sub = guidance(str(repo / "sub"), GUIDANCE)
    assert root.endswith("\n\nRoot.\n@AGENTS.md")
    assert "Cut here" in sub
    assert len(sub) < MAX_GUIDANCE_BYTES + 1000


BODY = {"id": "m", "content": [{"type": "text", "text": "a"}], "usage": {"input_tokens": 1}}
QUESTIONS = {"questions": [{"question": "Which?", "options": [{"label": "a"}]}]}
CALL = {"method": "tools/call", "params": {"name": "add", "_meta": {"claudecode/toolUseId": "c"}}}
FRAMES = [
    opened(**ATTACHED),
    hook("Edit", file_path="a", old_string="x", new_string="y"),
    hook("TodoWrite", todos=[{"content": "a", "status": "pending"}]),
    hook("AskUserQuestion", **QUESTIONS),
    request("can_use_tool", tool_use_id="c", input=QUESTIONS),
    request("mcp_message", message=CALL),
    tool_result("ok"),
    {"type": "assistant", "message": BODY, "parent_tool_use_id": "c"},
    {"type": "stream_event", "event": {"type": "message_start", "message": BODY}},
    {"type": "stream_event", "event": {"type": "content_block_delta", "delta": {"text": "a"}}},
    {"type": "system", "subtype": "api_retry", "attempt": 1, "retry_delay_ms": 5, "error": "x"},
    result(model_usage_since_last_result={"m": {"costUSD": 1}}, deferred_tool_use={"id": "c"}),
]
JUNK = st.sampled_from([None, True, -1, 1e308, 10**400, "", "c", "\ud83d", [], [[]], {}, {"a": 1}])


def damaged(draw, value):
    if not value or not isinstance(value, dict | list) or draw(st.integers(0, 4)) == 0:
        return draw(JUNK)
    key = draw(st.sampled_from(list(value) if isinstance(value, dict) else range(len(value))))
    copy = value.copy()
    copy[key] = damaged(draw, value[key])
    return copy


@st.composite
def lines(draw):
    frame = draw(st.sampled_from(FRAMES))
    return json.dumps(damaged(draw, frame) if draw(st.booleans()) else frame).encode()


@settings(derandomize=True, max_examples=300, deadline=None)
@given(st.lists(lines() | st.binary(max_size=20) | st.just(b"[" * 100_000), max_size=12))
def test_no_line_raises_anything_but_a_turn_error(lines):
    driver, _ = started()
    for line in lines:
        with suppress(tk.TurnError):
            for action in driver.receive(line):
                if isinstance(action, Gate):
                    action.reply(action.call)
