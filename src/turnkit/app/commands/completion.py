"""`turnkit completion`."""

import click
from click.shell_completion import get_completion_class

_REPAIRS = {
    # Click's script needs zsh's completion system, which a plain ~/.zshrc has not started.
    "    compdef ": "    (( $+functions[compdef] )) || { autoload -Uz compinit && compinit }\n"
    "    compdef ",
    # In fish, it cuts a description at its first comma.
    'string split ","': 'string split -m 1 ","',
}


@click.command("completion")
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"], case_sensitive=False))
@click.pass_context
def command(ctx: click.Context, shell: str) -> None:
    """Print the script that completes commands, flags, agents, tapes and requests.

    \b
    bash, in ~/.bashrc:  eval "$(turnkit completion bash)"
    zsh, in ~/.zshrc:    eval "$(turnkit completion zsh)"
    fish:                turnkit completion fish > ~/.config/fish/completions/turnkit.fish
    """
    completer = get_completion_class(shell)
    assert completer is not None
    script = completer(ctx.find_root().command, {}, "turnkit", "_TURNKIT_COMPLETE").source()
    for fault, repair in _REPAIRS.items():
        script = script.replace(fault, repair)
    click.echo(script)
