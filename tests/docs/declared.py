"""The commands, routes and tools that the product declares."""

import re
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple
from unittest.mock import patch

import click
import trio

from omniroute import daemon
from omniroute.cli.commands import omniroute
from omniroute.tools.catalog import ALL_TOOLS
from omniroute.web import v1
from tests.support.daemon import Daemon

METHODS = ("GET", "POST", "PUT", "PATCH", "DELETE", "WebSocket")


class Route(NamedTuple):
    method: str
    path: str


def _commands(group, prefix=""):
    for name, command in group.commands.items():
        if not isinstance(command, click.Group) or command.invoke_without_command:
            yield prefix + name, command
        if isinstance(command, click.Group):
            yield from _commands(command, f"{prefix}{name} ")


COMMANDS = {name: command for name, command in _commands(omniroute) if not command.hidden}
TOOLS = {tool.name: tool for tool in ALL_TOOLS}


async def served_routes():
    """Blueprints are built from live collaborators, so this starts a daemon."""
    apps, build_app = [], daemon.build_app
    with (
        TemporaryDirectory() as root,
        patch.object(daemon, "build_app", lambda routes: apps.append(build_app(routes)) or apps[0]),
    ):
        async with trio.open_nursery() as nursery:
            await (await Daemon(nursery, Path(root, "data")).start()).stop()
    routes = {
        Route("WebSocket" if rule.websocket else method, re.sub(r"<(?:\w+:)?(\w+)>", r"{\1}", rule.rule).rstrip("/"))
        for rule in apps[0].url_map.iter_rules()
        for method in rule.methods - {"HEAD"}
        if not rule.rule.startswith("/dashboard")  # Pages are for people.
    }
    routes |= {Route(method, path) for path, method in v1.ROUTES.items()}
    routes |= {Route("GET", "/healthz"), Route("GET", "/v1/models/{name}")}  # Served in plain ASGI, from no table.
    return sorted(routes, key=lambda route: (route.path, METHODS.index(route.method)))
