"""`omniroute plugins`."""

import os
import shutil
from pathlib import Path

import click

from omniroute.cli.approvals import say_added
from omniroute.cli.output import assignments, call_tool, json_option, list_records, print_json, printable

_EXAMPLE = Path(__file__).parents[1] / "extensions" / "plugins" / "example"


@click.group()
def plugins() -> None:
    """Programs that see, change or block gateway requests."""


@plugins.command()
@click.argument("folder", type=click.Path(path_type=Path))
def new(folder: Path) -> None:
    """Write a working example to a new folder. It blocks requests that mention a private term."""
    try:
        shutil.copytree(_EXAMPLE, folder, ignore=shutil.ignore_patterns("__pycache__"))
    except OSError as error:
        raise click.ClickException(f"{folder} cannot be made: {error.strerror}.") from None
    click.echo(f"Wrote the plugin keep-private. Next: omniroute plugins install {folder}")


@plugins.command("list")
@json_option
def list_plugins(as_json: bool) -> None:
    """Show the installed plugins."""
    columns = {name: name for name in ("name", "version", "status", "approved", "hooks", "permissions", "error")}
    list_records(call_tool("plugin_list")["plugins"], columns, "No plugins. Try `omniroute plugins new`.", as_json)


@plugins.command()
@click.argument("folder")
def install(folder: str) -> None:
    """Copy a plugin in, or a higher version of one."""
    say_added(call_tool("plugin_install", path=os.path.abspath(folder))["plugin"])


@plugins.command()
def scan() -> None:
    """Install what is new in the data folder's plugins/."""
    found = call_tool("plugin_scan")
    for each in found["errors"]:
        click.echo(printable(f"{each['name']}: {each['error']}"), err=True)
    click.echo(f"Found {found['discovered']} new." + " See `omniroute approvals list`." * bool(found["discovered"]))


def _step(name: str, help: str) -> None:
    @plugins.command(name, help=help)
    @click.argument("plugin")
    def run(plugin: str) -> None:
        click.echo(call_tool(f"plugin_{name}", name=plugin)["message"])


_step("activate", "Start an approved plugin.")
_step("deactivate", "Stop a plugin.")
_step("uninstall", "Erase a plugin with its settings and data.")


@plugins.command()
@click.argument("plugin")
@click.argument("changes", nargs=-1, metavar="[SETTING=VALUE]...")
@click.pass_context
def config(context: click.Context, plugin: str, changes: tuple[str, ...]) -> None:
    """Show a plugin's settings, or change them. The value null restores a default."""
    found = call_tool("plugin_configure", name=plugin)
    if values := assignments(context, context.command.params[1], changes):
        for name, _, text in (each.partition("=") for each in changes):
            if text != "null" and found["configSchema"].get(name, {}).get("type") in ("string", "select"):
                values[name] = text
        found = call_tool("plugin_configure", name=plugin, config=values)
    print_json(found["config"])


@plugins.command()
@click.argument("plugin", required=False)
@json_option
def runs(plugin: str | None, as_json: bool) -> None:
    """Show a plugin's latest hook runs, or each plugin's totals."""
    latest = {"time": "createdAt", "hook": "hook", "ms": "durationMs", "error": "errorMessage"}
    totals = {"plugin": "pluginName", "calls": "totalCalls", "failed": "failureCount", "mean ms": "avgDurationMs"}
    found = call_tool("plugin_executions", name=plugin)["metrics"]
    list_records(found, latest if plugin else totals, "No hook has run.", as_json)
