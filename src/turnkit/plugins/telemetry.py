"""The plugin that reports turns to OpenTelemetry, by its semantic conventions for generative AI."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from time import time_ns
from typing import Any
from urllib.parse import urlsplit

from turnkit import __version__
from turnkit.chat.vendors import VENDORS
from turnkit.core.calls import Call
from turnkit.core.errors import MissingExtra
from turnkit.core.events import Retrying
from turnkit.core.results import TurnResult, Usage
from turnkit.core.value import to_json
from turnkit.tape import records as r
from turnkit.tape.view import shorten
from turnkit.turn.context import Context
from turnkit.turn.fallback import Fallback
from turnkit.turn.hooks import Hooks
from turnkit.turn.turn import Turn

try:
    from opentelemetry import metrics, trace
except ImportError:
    raise MissingExtra("otel", "the otel plugin") from None

MAX_CONTENT = 16_000
"""The characters of one prompt, answer, input or output on a span."""

_PROVIDERS = {
    "claude": "anthropic",
    "codex": "openai",
    "azure": "azure.ai.openai",
    "gemini": "gcp.gemini",
    "mistral": "mistral_ai",
    "xai": "x_ai",
}
"""The conventions' names, where they differ from turnkit's."""
_TOKENS = {
    "input_tokens": "input_tokens",
    "output_tokens": "output_tokens",
    "cache_read.input_tokens": "cache_read_tokens",
    "cache_write.input_tokens": "cache_write_tokens",
    "reasoning.output_tokens": "reasoning_tokens",
}
_SECONDS = [0.01 * 2**n for n in range(19)]  # The advised buckets, and on to a turn's timeout.
_COUNTS = [4.0**n for n in range(14)]

Attributes = dict[str, Any]


class Telemetry(Hooks):
    """Spans and metrics, through the given providers or else the global ones.

    `content` adds prompts, answers, and tools' inputs and outputs to the spans.
    """

    def __init__(
        self,
        *,
        content: bool = False,
        tracer_provider: trace.TracerProvider | None = None,
        meter_provider: metrics.MeterProvider | None = None,
    ) -> None:
        self._content = content
        self._tracer = trace.get_tracer("turnkit", __version__, tracer_provider)
        meter = metrics.get_meter("turnkit", __version__, meter_provider)
        self._durations = {
            name: meter.create_histogram(
                f"gen_ai.{name}.duration", "s", explicit_bucket_boundaries_advisory=_SECONDS
            )
            for name in ("invoke_agent", "execute_tool", "client.inference")
        }
        self._totals = {
            name: meter.create_counter(f"gen_ai.client.inference.usage.{name}", "{token}")
            for name in _TOKENS
        }
        self._sizes = {
            name: meter.create_histogram(
                f"gen_ai.client.inference.operation.{name}",
                "{token}",
                explicit_bucket_boundaries_advisory=_COUNTS,
            )
            for name in ("input_tokens", "output_tokens")
        }
        self._turns: dict[Turn, _TurnSpans] = {}

    @contextmanager
    def around_turn(self, ctx: Context[Any]) -> Iterator[None]:
        spans = self._turns[ctx.turn] = _TurnSpans(self, ctx.turn)
        ctx.turn.watchers.append(spans.see)
        try:
            with _current(spans.span):
                yield
        except BaseException as error:
            spans.error = spans.error or type(error).__name__
            raise
        finally:
            del self._turns[ctx.turn]
            spans.close()

    def around_call(self, ctx: Context[Any]) -> AbstractContextManager[object]:
        spans, called = self._turns.get(ctx.turn), ctx.turn.ledger.running.get(ctx.call_id)
        return _current(spans.of_call(called.call)) if spans and called else nullcontext()


def _current(span: trace.Span) -> AbstractContextManager[object]:
    # An exception's text may hold content.
    return trace.use_span(span, record_exception=False, set_status_on_exception=False)


class _TurnSpans:
    """Folds one run of a turn into spans. It reads records, so it is the same for every agent."""

    def __init__(self, plugin: Telemetry, turn: Turn) -> None:
        self._plugin, self._turn = plugin, turn
        self.error: str | None = None
        self._usage = Usage()
        self._calls: dict[str, tuple[trace.Span, Call, int]] = {}
        self._began = time_ns()
        self._quiet_since: int | None = self._began
        self._longest_quiet = (0, 0)
        """The length and start of the longest time with no call open, since the last usage."""
        self._agent = {"gen_ai.agent.name": turn.agent.name}
        self._conversation = {"gen_ai.conversation.id": turn.tape}
        target = self._target()
        remote = target.get("gen_ai.provider.name") == "a2a"
        own = {"turnkit.turn.id": turn.id, "turnkit.turn.resumed": turn.resumed}
        kind = trace.SpanKind.CLIENT if remote else trace.SpanKind.INTERNAL
        attributes = self._agent | target | own
        self.span = self._start(
            "invoke_agent", turn.agent.name, attributes, self._began, None, kind
        )
        if plugin._content and turn.ledger.prompt:
            prompt = _messages("user", turn.clean(turn.ledger.prompt.text))
            self.span.set_attribute("gen_ai.input.messages", prompt)

    def _start(
        self,
        operation: str,
        subject: str,
        attributes: Attributes,
        time: int,
        parent: trace.Span | None,
        kind: trace.SpanKind = trace.SpanKind.INTERNAL,
    ) -> trace.Span:
        context = trace.set_span_in_context(parent) if parent else None
        attributes = {"gen_ai.operation.name": operation, **self._conversation, **attributes}
        name = f"{operation} {subject}".rstrip()
        return self._plugin._tracer.start_span(name, context, kind, attributes, start_time=time)

    def _end(
        self, span: trace.Span, metric: str, labels: Attributes, began: int, ended: int
    ) -> None:
        if "error.type" in labels:
            span.set_attribute("error.type", labels["error.type"])
            span.set_status(trace.StatusCode.ERROR)
        span.end(ended)
        self._plugin._durations[metric].record((ended - began) / 1e9, labels)

    def _target(self) -> Attributes:
        """Whom the agent asks. Of a fallback chain, the one that has the turn counts."""
        agent, hooks = self._turn.agent, self._turn.setup.hooks
        while isinstance(agent, Fallback):
            agent = next((a for a in agent.agents if a.setup.hooks is hooks), agent.agents[0])
        settings = agent.settings()
        provider, _, url = settings.get("provider", "unknown").partition(":")
        model = settings.get("model") or ""
        if provider == "embedded":
            vendor, _, name = model.partition(":")
            provider, model = (vendor, name) if vendor in VENDORS else ("openai", model)
        address = urlsplit(settings.get("base_url", url))
        port = address.port or {"http": 80, "https": 443}.get(address.scheme)
        attributes = {
            "gen_ai.provider.name": _PROVIDERS.get(provider, provider),
            "gen_ai.request.model": model,
            "server.address": address.hostname,
            "server.port": port,
        }
        return {name: value for name, value in attributes.items() if value}

    def see(self, record: r.Record) -> None:
        now, ledger = time_ns(), self._turn.ledger
        if since := self._quiet_since:
            self._longest_quiet = max(self._longest_quiet, (now - since, since))
        self._quiet_since = None if ledger.running or ledger.requests else since or now
        match record:
            case r.Called():
                self.of_call(record.call)
            case r.Finished() if call := ledger.done[record.call_id].call:
                self._finish_call(call, record)
            case r.Spent(delegated=False):
                self._usage += record.usage
                if record.usage.total_tokens:  # Else it is only a CLI's bill.
                    self._request(record, now)
            case r.Noted(event=Retrying(attempt=attempt)):
                self.span.add_event("turnkit.retry", {"turnkit.retry.attempt": attempt})
            case r.Ended():
                self._ending(record.result)

    def of_call(self, call: Call) -> trace.Span:
        """Starts it if need be: a refused call never ran, and a resumed one began earlier."""
        if call.id not in self._calls:
            parent = self._calls[call.parent][0] if call.parent in self._calls else self.span
            attributes = {"gen_ai.tool.call.id": call.id, "turnkit.call.kind": call.kind}
            if self._plugin._content:
                input = to_json(self._turn.clean(call.input))
                attributes["gen_ai.tool.call.arguments"] = shorten(input, MAX_CONTENT)
            now = time_ns()
            span = self._start(
                "execute_tool", call.name, self._tool(call) | attributes, now, parent
            )
            self._calls[call.id] = span, call, now
        return self._calls[call.id][0]

    def _tool(self, call: Call) -> Attributes:
        return self._agent | {"gen_ai.tool.name": call.name, "gen_ai.tool.type": "function"}

    def _finish_call(self, call: Call, result: r.Finished) -> None:
        self.of_call(call)
        span, _, began = self._calls.pop(call.id)
        if self._plugin._content:
            span.set_attribute("gen_ai.tool.call.result", shorten(result.output, MAX_CONTENT))
        error = {} if result.status == "completed" else {"error.type": result.status}
        self._end(span, "execute_tool", self._tool(call) | error, began, time_ns())

    def _request(self, spent: r.Spent, now: int) -> None:
        """No CLI says when a request began or ended, so it is taken to be the longest quiet."""
        length, began = self._longest_quiet if self._longest_quiet[0] else (0, now)
        self._longest_quiet, self._quiet_since = (0, 0), self._quiet_since and now
        labels = {"gen_ai.operation.name": "chat", **self._target()}
        if spent.model:
            labels = {"gen_ai.request.model": spent.model, **labels}
            labels["gen_ai.response.model"] = spent.model
        model = labels.get("gen_ai.request.model", "")
        span = self._start("chat", model, labels, began, self.span, trace.SpanKind.CLIENT)
        for name, field in _TOKENS.items():
            count = getattr(spent.usage, field)
            if name in self._plugin._sizes:
                self._plugin._sizes[name].record(count, labels)
            elif not count:
                continue
            span.set_attribute(f"gen_ai.usage.{name}", count)
            self._plugin._totals[name].add(count, labels | {"gen_ai.token.modality": "unknown"})
        self._end(span, "client.inference", labels, began, began + length)

    def _ending(self, result: TurnResult[Any]) -> None:
        self.span.set_attribute("turnkit.turn.status", result.status)
        self.error = result.error.code if result.error else None
        if self._plugin._content and result.text:
            reason = "error" if result.error else "stop"
            answer = _messages("assistant", result.text, finish_reason=reason)
            self.span.set_attribute("gen_ai.output.messages", answer)

    def close(self) -> None:
        for span, *_ in self._calls.values():  # They go on when the turn resumes.
            span.end()
        usage = self._usage
        if usage.total_tokens:
            self.span.set_attribute("gen_ai.usage.input_tokens", usage.input_tokens)
            self.span.set_attribute("gen_ai.usage.output_tokens", usage.output_tokens)
        if usage.cost is not None:
            self.span.set_attribute("turnkit.usage.cost", usage.cost)
        error = {"error.type": self.error} if self.error else {}
        self._end(self.span, "invoke_agent", self._agent | error, self._began, time_ns())


def _messages(role: str, text: str, **more: str) -> str:
    parts = [{"type": "text", "content": shorten(text, MAX_CONTENT)}]
    return to_json([{"role": role, "parts": parts, **more}])
