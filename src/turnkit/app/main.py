"""The table of commands, and the one place where an error becomes a line and an exit status."""

import io
import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import TYPE_CHECKING, Any

import click

import turnkit as tk

if TYPE_CHECKING:
    from click.shell_completion import CompletionItem

COMMANDS = {
    "run": "Run one turn of an agent",
    "chat": "Talk with an agent, and switch agents as you go",
    "batch": "Run many turns",
    "resume": "Go on with a turn that waits or was cut off",
    "cancel": "End a running or waiting turn for good",
    "approvals": "List the approvals and questions that wait",
    "approve": "Allow a call that waits",
    "deny": "Refuse a call that waits",
    "answer": "Answer a question that waits",
    "tape": "List, read, search, fork, move and delete tapes",
    "usage": "Total tokens and cost by day, agent or tape",
    "serve": "Serve agents over A2A, with schedules and the console",
    "cron": "List and run schedules",
    "worker": "Run turns for a Temporal cluster",
    "ps": "List, follow and stop long-running processes",
    "sandbox": "Show what a confined turn can reach",
    "init": "Write a first config from what is installed",
    "config": "Show and check the config that is in force",
    "trust": "Let a repository's config take effect",
    "completion": "Print the script that completes commands in a shell",
    "doctor": "Show which agents are ready, and what each can do",
    "demo": "Watch each agent fix a test, with no key",
}
"""Each is `command` in the module of its name. The help is here so that `--help` imports none."""


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        command: click.Command = import_module(f"turnkit.app.commands.{cmd_name}").command
        return command

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        if args[0] not in COMMANDS and not ctx.resilient_parsing:
            raise click.NoSuchCommand(args[0], possibilities=COMMANDS, ctx=ctx)
        return super().resolve_command(ctx, args)

    def shell_complete(self, ctx: click.Context, incomplete: str) -> "list[CompletionItem]":
        from click.shell_completion import CompletionItem

        names = (name for name in COMMANDS if name.startswith(incomplete))
        flags = click.Command.shell_complete(self, ctx, incomplete)
        return [*(CompletionItem(name, help=COMMANDS[name]) for name in names), *flags]

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(COMMANDS.items()))

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        with _reported():
            return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="replace")
        with _reported():
            return super().invoke(ctx)


@contextmanager
def _reported() -> Iterator[None]:
    try:
        yield
    except (click.exceptions.Exit, click.exceptions.NoArgsIsHelpError):
        raise
    except (KeyboardInterrupt, click.Abort):
        sys.exit(128 + signal.SIGINT)
    except BrokenPipeError:
        # Python flushes stdout as it exits, and would complain again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(128 + signal.SIGPIPE)
    except Exception as error:
        if os.environ.get("TURNKIT_DEBUG"):
            raise
        from turnkit.app.display.text import one_line

        message, status = _explain(error)
        click.echo(f"turnkit: {one_line(message)}", err=True)
        sys.exit(status)


def _explain(error: Exception) -> tuple[str, int]:
    match error:
        case click.UsageError(ctx=click.Context() as ctx):
            return f"{error.format_message()} (see {ctx.command_path} --help)", 2
        case click.ClickException():
            return error.format_message(), error.exit_code
        case tk.UsageError():
            return str(error), 2
        case tk.TurnTimeout():
            return str(error), 124
        case tk.TurnCancelled():
            return str(error), 130
        case tk.TurnkitError() | OSError():
            return str(error), 1
    return f"unexpected {type(error).__name__}: set TURNKIT_DEBUG=1 for the traceback", 1


@click.group(
    "turnkit",
    cls=_Commands,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(tk.__version__, message="turnkit %(version)s")
def main() -> None:
    """Run Claude Code, Codex, OpenCode or any model, under one policy and on one tape."""
