"""`turnkit run`."""

import os
import sys
from functools import partial
from typing import Any, get_args

import click

import turnkit as tk
from turnkit.app.agents import EMBEDDED, AgentSpec, first_ready, open_agent
from turnkit.app.display.text import dim, echo
from turnkit.app.loop import asynchronous
from turnkit.app.store import command_line, last_settings, latest_tape_in
from turnkit.app.turns import Manner, conduct, turn_options
from turnkit.core.messages import MAX_PROMPT_BYTES, user_message
from turnkit.policy import Mode


def _prompt(ctx: click.Context, parameter: click.Parameter, words: tuple[str, ...]) -> str:
    """Read before the event loop starts, so that Ctrl-C acts while stdin is silent."""
    ctx.meta["stdin_spent"] = words == ("-",)
    if words != ("-",):
        return " ".join(words)
    data = sys.stdin.buffer.read(MAX_PROMPT_BYTES + 1) if sys.stdin else b""
    if len(data) > MAX_PROMPT_BYTES:
        raise tk.UsageError(f"the prompt is over the limit of {MAX_PROMPT_BYTES:,} bytes")
    try:
        return data.decode("utf-8-sig").replace("\r\n", "\n").rstrip("\n")
    except UnicodeDecodeError as error:
        raise tk.UsageError(f"the prompt is not UTF-8 (at byte {error.start})") from None


@click.command("run")
@click.argument("prompt", nargs=-1, required=True, metavar="PROMPT|-", callback=_prompt)
@click.option(
    "-a",
    "--agent",
    metavar="AGENT",
    help="claude, codex, opencode or embedded. By default, the tape's or the first that is ready.",
)
@click.option(
    "-m",
    "--model",
    metavar="MODEL",
    help="With -a, that CLI's model. Alone, the embedded agent's, such as openai:gpt-5.",
)
@click.option("--base-url", metavar="URL", help="Where the embedded agent's model is served.")
@click.option(
    "-C",
    "folder",
    metavar="DIR",
    default=".",
    type=click.Path(exists=True, file_okay=False, resolve_path=True),
    help="The folder to work in.",
)
@click.option("--tape", metavar="NAME", help="The tape to continue or make. By default, a new one.")
@click.option("-c", "--continue", "again", is_flag=True, help="Continue this folder's last tape.")
@click.option(
    "--mode",
    type=click.Choice(get_args(Mode), case_sensitive=False),
    default="ask",
    help="plan only reads; ask (the default) asks for more; edit also edits; full runs all.",
)
@click.option("--allow", metavar="RULE", multiple=True, help="Run unasked: 'shell(pytest *)'.")
@click.option("--deny", metavar="RULE", multiple=True, help="Never run: 'shell(git push *)'.")
@click.option("--trust-project", is_flag=True, help="Let a CLI load the repository's own settings.")
@turn_options
@asynchronous
async def command(
    prompt: str,
    agent: str | None,
    model: str | None,
    base_url: str | None,
    folder: str,
    tape: str | None,
    again: bool,
    mode: Mode,
    allow: tuple[str, ...],
    deny: tuple[str, ...],
    trust_project: bool,
    store: str,
    **flags: Any,
) -> int:
    """Run one turn of an agent. With - for PROMPT, read it from stdin.

    Exit status: 0 completed, 1 failed, 2 wrong usage, 3 waiting, 124 timed out, 130 interrupted.
    """
    if again and tape is not None:
        raise click.UsageError("Give --continue or --tape, not both.")
    user_message(prompt)
    policy, cwd = tk.Policy(mode, allow=allow, deny=deny), os.path.realpath(folder)
    manner = Manner(**flags, stdin_spent=click.get_current_context().meta["stdin_spent"])
    provider = agent.strip().lower() if agent else EMBEDDED if model or base_url else None
    async with tk.Tapes(store) as tapes:
        tape = await latest_tape_in(tapes, cwd) if again else tape
        before = await last_settings(tapes, tape) if tape else {}
        if not (model or base_url) and provider in (None, before.get("provider")):
            provider, model, base_url = map(before.get, ("provider", "model", "base_url"))
        if provider is None:
            provider = await first_ready()
            echo(dim(f"Using {provider}, the first agent that is ready."), err=True)
        if tape and before and (await tapes.info(tape)).holder:
            echo(dim("Another turn holds this tape. This one begins when it is free."), err=True)
        spec = AgentSpec(provider, model, base_url, cwd, policy, trust_project)
        try:
            async with open_agent(spec, tapes) as made:
                return await conduct(partial(made.run, prompt, tape=tape), cwd, manner)
        except tk.TapeWaiting:
            resume, cancel = (command_line(verb, tape or "") for verb in ("resume", "cancel"))
            raise tk.TapeWaiting(
                f'the tape\'s last turn waits: run "{resume}" or "{cancel}"'
            ) from None
