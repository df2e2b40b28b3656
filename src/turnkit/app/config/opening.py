"""The one place where the command makes agents."""

from collections.abc import AsyncIterator, Iterable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any

import turnkit as tk
from turnkit.app.config.agents import AgentConfig, ModelConfig, PluginConfig, PolicyConfig
from turnkit.app.config.root import Config
from turnkit.app.config.sections import Mistake, Secret, unknown

_CODING = ("workspace", "planner")
"""The plugins that give the embedded loop what a CLI has of its own."""
_NOBODY = AgentConfig()


class Agents(dict[str, "tk.Agent"]):
    """The agents that were asked for, by name, with the store and the runtime that they share."""

    def __init__(
        self,
        config: Config,
        runtime: "tk.Runtime",
        owned: AsyncExitStack,
        hooks: "Sequence[tk.Hooks]",
    ) -> None:
        super().__init__()
        self.config, self.runtime, self.tapes = config, runtime, runtime.tapes
        self._owned, self._common = owned, hooks
        self._shared: dict[tuple[str, str], tk.Agent] = {}
        self.temporal = config.temporal.make() if config.temporal else None

    def make(self, name: str, spec: AgentConfig, above: AgentConfig = _NOBODY) -> "tk.Agent":
        """One more agent, closed with the rest. `above` is the one that it works for."""
        (spec := spec.under(above)).check()
        try:
            agent = self._chain(name, spec, above) if spec.fallback else self._make(name, spec)
            if self.temporal and self._on_workers(name, spec):
                self.temporal.adopt(agent)
            return agent
        except tk.MissingExtra:
            raise
        except tk.UsageError as error:
            if name not in self.config.agents or (isinstance(error, Mistake) and error.key):
                raise
            # A flag, a tape or the agent above may have brought what is wrong.
            as_written = spec == self.config.agents[name]
            key = f"{self.config.path}: agents.{name}" if as_written else f"agent {name}"
            raise Mistake(key, str(error)) from None

    def _on_workers(self, name: str, spec: AgentConfig) -> bool:
        """Workers know only the config's agents, and would ignore a flag's model or sandbox."""
        in_memory = not self.tapes.explicit or self.config.store.startswith("memory:")
        if (configured := self.config.agents.get(name)) is None or in_memory:
            return False
        fixed = set(spec.__struct_fields__) - {"workspace", "policy", "budget", "timeout"}
        return all(getattr(spec, key) == getattr(configured, key) for key in fixed)

    def _chain(self, name: str, spec: AgentConfig, above: AgentConfig) -> "tk.Agent":
        first = self.config.first_of(spec).under(above)
        members = (
            self.make(each, (self.config.named(each) | spec.for_members).under(first), above)
            for each in spec.fallback or ()
        )
        chain = tk.Fallback(*members, name=name)
        self._owned.push_async_callback(chain.stop_turns)
        return chain

    def _make(self, name: str, spec: AgentConfig) -> "tk.Agent":
        if spec.kind == "remote":
            from turnkit.a2a import RemoteAgent

            token, hooks = _revealed(spec.token, []), self._hooks(spec, [])
            remote = RemoteAgent(
                spec.url or "", token=token, name=name, store=self.tapes, hooks=hooks
            )
            self._owned.push_async_callback(remote.close)
            return remote
        secrets: list[str] = []
        shared = _given(
            name=name or None,
            cwd=spec.workspace,
            instructions=spec.instructions,
            policy=(spec.policy or PolicyConfig()).make(),
            sandbox=spec.sandbox,
            env=_revealed(spec.env, secrets),
            hooks=self._hooks(spec, secrets),
        )
        if spec.kind == "cli":
            own = _given(
                model=spec.model, executable=spec.executable, trust_project=spec.trust_project
            )
            agent = self.runtime.agent(spec.provider or "", **own, **shared)
            self._owned.push_async_callback(agent.stop_turns)  # Before its plugins are closed.
            return agent
        model = self._model(spec.model or "", spec.base_url)
        limits = _given(max_steps=spec.max_steps, context_window=model.context_window)
        kit = tk.build(self._client(model, spec.base_url), **limits, **shared)
        self._owned.push_async_callback(kit.close)
        return kit.agent

    def _model(self, name: str, base_url: str | None) -> ModelConfig:
        listed = {model.name: model for model in self.config.models}
        if name and listed and not self.config.can_place(name, base_url):
            raise tk.UsageError(unknown("model", name, listed))
        return listed.get(name, ModelConfig(name, name))

    def _client(self, model: ModelConfig, base_url: str | None = None) -> "tk.ChatClient":
        if base_url and model.api_key and base_url != model.base_url:
            raise tk.UsageError(f"the model {model.name!r} has a key, so its address cannot change")
        listed = {each.name: each for each in self.config.models}
        client = tk.ChatClient(
            model.model or None,
            base_url=base_url or model.base_url,
            api_key=_revealed(model.api_key, []),
            wire=model.wire,
            settings=tk.ModelSettings(
                temperature=model.temperature,
                top_p=model.top_p,
                max_tokens=model.max_tokens,
                reasoning_effort=model.reasoning_effort,
                extra_body=_revealed(model.extra_body, []) or None,
                extra_headers=_revealed(model.extra_headers, []) or None,
            ),
            fallbacks=[self._client(listed[n]) if n in listed else n for n in model.fallbacks],
            store=self.tapes,
        )
        self._owned.push_async_callback(client.close)
        return client

    def _hooks(self, spec: AgentConfig, secrets: list[str]) -> "list[tk.Hooks]":
        from turnkit.plugins import load

        hooks, folder = [*self._common], self.config.path.parent if self.config.path else "."
        for plugin in self._plugins(spec):
            if (plugin.use or plugin.name) == "delegate":
                raise tk.UsageError('to delegate, give the agent delegates = ["NAME"]')
            made = load(plugin.use or plugin.name, _revealed(plugin.options, secrets), folder)
            self._owned.push_async_callback(made.close)
            # A remote agent has its own tools, so those meant for every agent pass it by.
            if spec.kind != "remote" or spec.plugins is not None or not list(made.tools()):
                hooks.append(made)
        if spec.delegates:
            hooks.append(load("delegate", self._delegation(spec.delegates, spec)))
        return [*hooks, tk.Redact(*secrets)] if secrets else hooks

    def _plugins(self, spec: AgentConfig) -> list[PluginConfig]:
        listed = {plugin.name: plugin for plugin in self.config.plugins}
        names: Iterable[str] | None = spec.plugins
        if names is None:
            coding = _CODING if spec.kind == "embedded" else ()
            names = [*coding, *(name for name in listed if name not in _CODING)]
        return [listed.get(name, PluginConfig(name)) for name in dict.fromkeys(names)]

    def _delegation(self, names: tuple[str, ...], above: AgentConfig) -> dict[str, Any]:
        described = {name: self.config.named(name).description for name in names}
        return {
            "agents": {name: self.shared(name, above) for name in names},
            "descriptions": {name: text for name, text in described.items() if text},
        }

    def shared(self, name: str, above: AgentConfig = _NOBODY) -> "tk.Agent":
        """The config's agent of this name, made once for each folder and sandbox above it."""
        if (key := (name, repr((above.workspace, above.sandbox)))) not in self._shared:
            self._shared[key] = self.make(name, self.config.named(name), above)
        return self._shared[key]

    def count_turns(self) -> int:
        return len({turn for agent in self.values() for turn in agent.turns})

    def suspend_turns(self) -> None:
        """All at once: a turn would take it for a failure if only its delegate were stopped."""
        for turn in {turn for agent in self.values() for turn in agent.turns}:
            turn.stop("suspended")


@asynccontextmanager
async def open_agents(
    config: Config,
    names: Iterable[str] | None = None,
    *,
    tapes: "tk.Tapes | None" = None,
    warm: float | bool = True,
    concurrency_limit: int | None = None,
    hooks: "Sequence[tk.Hooks]" = (),
) -> AsyncIterator[Agents]:
    """Open these agents, or all, on `tapes` or the config's store and on one runtime.

    Each gets `hooks` beside its plugins. Leaving the block ends their turns and processes.
    """
    async with AsyncExitStack() as owned:
        if tapes is None:
            tapes = await owned.enter_async_context(tk.Tapes(config.store))
        limit = _given(concurrency_limit=concurrency_limit or config.concurrency_limit)
        runtime = await owned.enter_async_context(tk.Runtime(store=tapes, warm=warm, **limit))
        agents = Agents(config, runtime, owned, hooks)
        for name in config.agents if names is None else names:
            agents[name] = agents.shared(name)
        yield agents


def _given(**options: Any) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}


def _revealed(value: Any, secrets: list[str]) -> Any:
    """`value` with each secret in it read, and added to `secrets`."""
    match value:
        case Secret():
            secrets.append(value.reveal())
            return secrets[-1]
        case dict():
            return {key: _revealed(item, secrets) for key, item in value.items()}
        case list():
            return [_revealed(item, secrets) for item in value]
    return value
