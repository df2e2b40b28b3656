"""From a new process to an open thread."""

from collections.abc import Callable, Iterator
from typing import Any
from zlib import crc32

from turnkit.core.errors import ProtocolError
from turnkit.core.value import encode
from turnkit.runtime.driver import Action, Actions, Conversation, Launch, Lost, Ready
from turnkit.runtime.drivers.codex import launch as plan
from turnkit.runtime.drivers.codex.faults import BUSY_THREAD, NO_THREAD
from turnkit.runtime.drivers.codex.frames import Configured, Hook, Hooks, Opened
from turnkit.runtime.drivers.codex.rpc import Requests, notification
from turnkit.tape.records import Handle

_NEW_INSTRUCTIONS = "These instructions replace the earlier ones from the developer:\n\n{}"


class Handshake:
    """A handle's state has checksums of what Codex fixes when it starts a thread."""

    def __init__(
        self,
        launch: Launch,
        conversation: Conversation,
        folder: str,
        requests: Requests,
        adopt: Callable[[Opened], None],
    ) -> None:
        self._launch, self._requests, self._adopt = launch, requests, adopt
        self._handle, self._fork = conversation.handle, conversation.fork
        self._prewarming = conversation.prewarming
        self._folder = folder
        self._hooks: list[Hook] = []
        self._tools = [_checksum(tool) for tool in launch.tools]
        self._instructions = ""
        self._params: dict[str, Any] = {}

    def begin(self) -> Iterator[Action]:
        if self._handle and not set(self._tools) <= set(self._handle.state.get("tools", ())):
            yield Lost()
            return
        yield self._requests.call("initialize", plan.INITIALIZE, object, self._initialized)

    def _initialized(self, _: object) -> Actions:
        yield notification("initialized")
        yield self._requests.call("hooks/list", {"cwds": [self._folder]}, Hooks, self._listed)

    def _listed(self, hooks: Hooks) -> Actions:
        self._hooks = hooks.data[0].hooks
        yield self._requests.call(
            "config/read", {"cwd": self._folder}, Configured, self._configured
        )

    def _configured(self, configured: Configured) -> Actions:
        self._instructions = plan.instructions(self._launch, configured.config)
        self._params = {
            **plan.GATED,
            "cwd": self._folder,
            "model": self._launch.model,
            "developerInstructions": self._instructions or None,
            "config": plan.thread_config(self._launch, configured.config, self._hooks),
        }
        if self._handle is None:
            return self._open("thread/start", dynamicTools=plan.dynamic_tools(self._launch))
        self._params |= {"threadId": self._handle.id, "excludeTurns": True}
        return self._open("thread/fork" if self._fork else "thread/resume")

    def _open(self, method: str, **more: object) -> Actions:
        def refused(message: str) -> Actions:
            if method == "thread/resume" and BUSY_THREAD in message:
                return self._open("thread/fork")  # A warm process elsewhere holds the thread.
            if self._handle and any(text in message for text in NO_THREAD):
                return (Lost(),)
            raise ProtocolError(f"codex refused {method}: {message}")

        return (self._requests.call(method, self._params | more, Opened, self._opened, refused),)

    def _opened(self, opened: Opened) -> Actions:
        settings = [opened.approval_policy, opened.approvals_reviewer, opened.sandbox.get("type")]
        if settings != ["untrusted", "user", "dangerFullAccess"]:
            raise ProtocolError(f"codex is held to {settings}, where the gate would miss calls")
        self._adopt(opened)
        state = {"tools": self._tools, "instructions": _checksum(self._instructions)}
        if self._handle:
            state["tools"] = self._handle.state.get("tools", [])
            if state["instructions"] != self._handle.state.get("instructions"):
                text = _NEW_INSTRUCTIONS.format(self._instructions or "(none)")
                yield self._requests.note(opened.thread.id, text)
        ready = Ready(Handle("codex", opened.thread.id, state))
        if self._folder == self._launch.cwd:
            if self._prewarming:
                # Any item makes Codex build the context and open the thread's file, which is a
                # third of a first turn's wait. One of this type is then dropped.
                nothing = {"threadId": opened.thread.id, "items": [{"type": "other"}]}
                yield self._requests.tell("thread/inject_items", nothing)
            yield ready
        else:  # The move takes effect after its response, so no context is built ahead here.
            move = {"threadId": opened.thread.id, "cwd": self._launch.cwd}
            yield self._requests.call("thread/settings/update", move, object, lambda _: (ready,))


def _checksum(value: object) -> int:
    return crc32(encode(value))
