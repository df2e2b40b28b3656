"""Run any agent's turn one way: an installed coding CLI, the embedded loop or a remote agent.

Each name is imported when it is first used. `__init__.pyi` lists the same names for type checkers.
"""

from importlib import import_module

__version__ = "0.1.0"

_EXPORTS = {
    "chat": "ChatClient ModelSettings",
    "core.calls": "Call",
    "core.capabilities": "Capabilities",
    "core.errors": """
        AlreadyDecided BudgetExceeded ContextOverflow Crashed HookError IncompleteAnswer
        InvalidOutput LeaseLost MissingExtra ModelError NotFound NotInstalled NotLoggedIn
        ProtocolError QuotaExceeded RateLimited SinkError StepLimit StoreError TapeWaiting
        TurnCancelled TurnError TurnkitError TurnTimeout UntrustedProject UsageError
    """,
    "core.events": """
        ApprovalRequested Event Notice PlanUpdated QuestionAsked RawFrame ReasoningDelta
        RequestDecided Retrying TextDelta ToolCall TurnEnded TurnStarted UsageUpdated
    """,
    "core.interactions": """
        Allow Answer ApprovalRequest Decision Defer Deny InteractionHandler QuestionRequest
    """,
    "core.messages": "File Image Message",
    "core.results": "TurnResult Usage",
    "core.value": "to_json",
    "fleet.batch": "BatchReport Job read_jobs run_batch",
    "kit": "Kit build",
    "policy": "Policy",
    "process.sandboxes": "Sandbox SandboxBackend SandboxError",
    "runtime": "Runtime TurnRequest register_driver",
    "tape": "DEFAULT_TAPE Entry Tapes TapeStore",
    "turn.agent": "Agent",
    "turn.budget": "Budget",
    "turn.context": "Context",
    "turn.fallback": "Fallback",
    "turn.handle": "TurnHandle",
    "turn.hooks": "Hooks PluginManager Redact",
    "turn.mcp": "McpServer",
    "turn.steward": "Steward",
    "turn.tools": "Tool ToolError tool",
}
_HOMES = {name: module for module, names in _EXPORTS.items() for name in names.split()}

__all__ = sorted(_HOMES)


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'turnkit' has no attribute {name!r}")
    value = globals()[name] = getattr(import_module(f"turnkit.{_HOMES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return __all__
