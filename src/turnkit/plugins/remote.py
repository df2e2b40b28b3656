"""The plugin that lets any agent give tasks to one behind an A2A endpoint."""

from turnkit import a2a
from turnkit.plugins.delegation import Delegation


class A2A(Delegation):
    """Gives a tool `ask_NAME`. `description` tells the model what the remote agent is for."""

    def __init__(
        self,
        base_url: str,
        *,
        name: str = "remote",
        description: str | None = None,
        token: str | None = None,
    ) -> None:
        self._agent = a2a.RemoteAgent(base_url, token=token, name=name)
        super().__init__({name: self._agent}, {name: description} if description else None)

    async def close(self) -> None:
        await self._agent.close()
