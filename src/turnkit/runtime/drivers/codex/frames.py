"""The parts of the app-server's frames that the driver reads."""

from typing import Any, Literal

import msgspec


class _Part(msgspec.Struct, rename="camel"):
    pass


class _Text(_Part, gc=False):
    thread_id: str
    delta: str


class _TextFrame(_Part, gc=False):
    method: Literal["item/agentMessage/delta"]
    params: _Text


class RpcError(_Part):
    message: str = ""


class Frame(_Part):
    """A request has `method` and `id`, a notification only `method`, and a response only `id`."""

    method: str | None = None
    id: int | str | None = None
    params: dict[str, Any] = {}
    result: Any = None
    error: RpcError | None = None


class Fault(_Part):
    message: str = ""
    codex_error_info: str | dict[str, Any] | None = None
    additional_details: str | None = None


class Turn(_Part):
    id: str
    status: str = ""
    error: Fault | None = None


class ChangeKind(msgspec.Struct):
    type: str
    move_path: str | None = None


class Change(_Part):
    path: str
    kind: ChangeKind
    diff: str
    """Hunks for an update, and else the whole text of the file."""

    @property
    def hunks(self) -> str:
        return self.diff.removesuffix(f"\n\nMoved to: {self.kind.move_path}")


class Content(_Part):
    text: str | None = None


class McpResult(_Part):
    content: tuple[Content, ...] = ()


class AsyncQuestion(_Part):
    title: str
    options: tuple[str, ...] | None = None


class Item(_Part):
    """One struct for every type of item, so that an unknown type still decodes."""

    type: str
    id: str
    status: str | None = None
    text: str = ""
    summary: tuple[str, ...] = ()
    questions: tuple[AsyncQuestion, ...] | None = None
    source: str = ""
    aggregated_output: str | None = None
    exit_code: int | None = None
    changes: tuple[Change, ...] = ()
    server: str = ""
    tool: str = ""
    arguments: Any = None
    result: McpResult | str | None = None
    error: RpcError | None = None
    prompt: str | None = None
    model: str | None = None
    receiver_thread_ids: tuple[str, ...] = ()
    kind: str = ""
    agent_thread_id: str | None = None
    agent_path: str = ""


class Tokens(_Part):
    input_tokens: int = 0
    output_tokens: int = 0
    cached_input_tokens: int = 0
    cache_write_input_tokens: int = 0
    reasoning_output_tokens: int = 0


class TokenUsage(_Part):
    total: Tokens
    last: Tokens


class Step(_Part):
    step: str
    status: str


class Option(_Part):
    label: str


class Question(_Part):
    id: str
    question: str
    options: tuple[Option, ...] | None = None


class Meta(msgspec.Struct):
    codex_approval_kind: str | None = None
    tool_params: Any = None


class Params(_Part):
    """The parameters of the notifications and requests that concern a thread."""

    thread_id: str = ""
    turn_id: str | None = None
    turn: Turn | None = None
    item: Item | None = None
    item_id: str = ""
    request_id: int | str | None = None
    delta: str = ""
    token_usage: TokenUsage | None = None
    plan: tuple[Step, ...] = ()
    error: Fault | str | None = None
    will_retry: bool = False
    message: str = ""
    summary: str = ""
    name: str = ""
    status: Any = None
    to_model: str | None = None
    approval_id: str | None = None
    command: str | None = None
    cwd: str | None = None
    questions: tuple[Question, ...] = ()
    call_id: str = ""
    tool: str = ""
    arguments: Any = None
    server_name: str = ""
    meta: Meta | None = msgspec.field(default=None, name="_meta")


class Settings(msgspec.Struct):
    """From the user's effective configuration."""

    developer_instructions: str | None = None
    mcp_servers: dict[str, dict[str, Any]] | None = None


class Configured(_Part):
    config: Settings


class Hook(_Part):
    key: str
    event_name: str
    source: str
    source_path: str
    current_hash: str
    is_managed: bool = False


class FolderHooks(_Part):
    hooks: list[Hook]


class Hooks(_Part):
    data: tuple[FolderHooks]


class Named(_Part):
    id: str


class Opened(_Part):
    thread: Named
    model: str
    approval_policy: Any
    approvals_reviewer: str
    sandbox: dict[str, Any]


class Started(_Part):
    turn: Named


decode_text = msgspec.json.Decoder(_TextFrame).decode
decode = msgspec.json.Decoder(Frame).decode
