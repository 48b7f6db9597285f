"""`omniroute completion`, and the names that Tab offers."""

import http.client
import os
import re
from collections.abc import Callable
from typing import Any

import click

from omniroute.base.folder import StartupError
from omniroute.cli.client import DaemonError, find
from omniroute.cli.endpoint import Locator

_NEEDS_NO_QUOTES = re.compile(r"\w[\w.@+/-]*")


@click.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@click.pass_context
def completion(context: click.Context, shell: str) -> None:
    """Print a script that makes Tab complete commands, options and names.

    \b
    bash, in ~/.bashrc:   eval "$(omniroute completion bash)"
    zsh, in ~/.zshrc:     eval "$(omniroute completion zsh)"
    fish, in config.fish: omniroute completion fish | source
    """
    from click.shell_completion import get_completion_class

    script = get_completion_class(shell)
    assert script is not None
    click.echo(script(context.find_root().command, {}, "omniroute", "_OMNIROUTE_COMPLETE").source())


def _names(path: str, listed_as: str) -> Callable[[click.Context, click.Parameter, str], list[str]]:
    def complete(context: click.Context, parameter: click.Parameter, typed: str) -> list[str]:
        try:
            daemon = find(Locator(os.environ))
            records: list[dict[str, Any]] = daemon.ask("GET", path)[listed_as] if daemon else []
        except (StartupError, DaemonError, OSError, http.client.HTTPException):
            return []
        # bash puts a word on the command line unquoted, so a name that would need quotes is offered by its id.
        names = {each["name"] if _NEEDS_NO_QUOTES.fullmatch(each["name"]) else each["id"] for each in records}
        return sorted(name for name in names if name.startswith(typed))

    return complete


combo_names = _names("/api/combos", "combos")
provider_names = _names("/api/provider-nodes", "nodes")
key_names = _names("/api/keys", "keys")
