"""What a kind of agent can do, as data."""

from turnkit.core.value import Value


class Capabilities(Value, frozen=True, omit_defaults=False, kw_only=True):
    """`limits` has a sentence for each field that is False, or that is True with a caveat."""

    text_deltas: bool = True
    reasoning: bool = True
    plans: bool = True
    subagents: bool = True
    approvals: bool = True
    questions: bool = True
    changed_arguments: bool = True
    cost: bool = True
    continuing: bool = True
    forking: bool = True
    deferring: bool = True
    crash_recovery: bool = True
    warm: bool = True
    steering: bool = True
    interrupting: bool = True
    typed_output: bool = True
    python_tools: bool = True
    mcp_servers: bool = True
    instructions: bool = True
    images: bool = True
    files: bool = True
    sandbox: bool = True
    limits: dict[str, str] = {}  # noqa: RUF012

    def rows(self) -> list[tuple[str, bool, str]]:
        """Each capability's name, whether it works, and its limit if it has one."""
        names = (name for name in self.__struct_fields__ if name != "limits")
        return [(name, getattr(self, name), self.limits.get(name, "")) for name in names]
