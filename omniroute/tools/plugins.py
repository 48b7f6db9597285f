"""Tools for plugins. None of them can make code run that the owner has not approved."""

from collections.abc import Awaitable
from typing import Annotated, Any, Literal

from msgspec import Meta

from omniroute.access.callers import Caller
from omniroute.base.errors import Refusal
from omniroute.extensions.plugins.lifecycle import Plugins
from omniroute.extensions.plugins.runs import HookRuns
from omniroute.tools.declaration import Result, SoftFailure, tool

_changes = tool("write:plugins", effect="changes")


def _failure(refusal: Refusal) -> Result:
    return SoftFailure(refusal.code, success=False, error=refusal.message)


async def _outcome(change: Awaitable[None], message: str) -> Result:
    try:
        await change
    except Refusal as refusal:
        return _failure(refusal)
    return {"success": True, "message": message}


@tool("read:plugins")
async def plugin_list(
    plugins: Plugins, *, status: Literal["installed", "active", "inactive", "error"] | None = None
) -> Result:
    """List the installed plugins."""
    return {"plugins": [each for each in plugins.describe_all() if status in (None, each["status"])]}


@_changes
async def plugin_install(plugins: Plugins, caller: Caller, *, path: str) -> Result:
    """Install the plugin in a folder, by absolute path. It runs only once the owner approves it."""
    return {"success": True, "plugin": plugins.describe(await plugins.install(path, caller))}


@_changes
async def plugin_activate(plugins: Plugins, caller: Caller, *, name: str) -> Result:
    """Start an approved plugin, so its hooks see gateway requests."""
    return await _outcome(plugins.activate(name, caller), f"{name} is active.")


@_changes
async def plugin_deactivate(plugins: Plugins, caller: Caller, *, name: str) -> Result:
    """Stop a plugin, and keep it installed."""
    return await _outcome(plugins.deactivate(name, caller), f"{name} is not active.")


@_changes
async def plugin_uninstall(plugins: Plugins, caller: Caller, *, name: str) -> Result:
    """Erase a plugin with its settings and data."""
    return await _outcome(plugins.uninstall(name, caller), f"{name} is uninstalled.")


@_changes
async def plugin_configure(
    plugins: Plugins, caller: Caller, *, name: str, config: dict[str, Any] | None = None
) -> Result:
    """Show a plugin's settings, or merge config into them."""
    try:
        if config is None:
            return {"config": plugins.config(name), "configSchema": plugins.require(name).manifest.describe_schema()}
        await plugins.configure(name, config, caller)
    except Refusal as refusal:
        return _failure(refusal)
    return {"success": True, "config": plugins.config(name)}


@tool("read:plugins")
async def plugin_executions(
    runs: HookRuns, caller: Caller, *, name: str | None = None, limit: Annotated[int, Meta(ge=1, le=100)] = 20
) -> Result:
    """A plugin's latest hook runs, or with no name, each plugin's totals."""
    return {"metrics": await (runs.of(name, limit, with_words=caller.sees_everyone) if name else runs.totals(limit))}


@_changes
async def plugin_scan(plugins: Plugins, caller: Caller) -> Result:
    """Install what is new in the data folder's plugins/."""
    return await plugins.scan(caller)


TOOLS = (
    plugin_list,
    plugin_install,
    plugin_activate,
    plugin_deactivate,
    plugin_uninstall,
    plugin_configure,
    plugin_executions,
    plugin_scan,
)
