"""Writes the Agent Skills catalog from guides.toml and the product's declarations."""

import json
import tomllib
from collections import defaultdict
from fnmatch import fnmatchcase
from pathlib import Path

import click
import msgspec
import trio

from omniroute.extensions.guides.catalog import FOLDER, Entry
from omniroute.tools.declaration import PREFIX
from omniroute.tools.schema import type_text
from omniroute.web.rules import RULES, rule_for
from tests.docs.declared import COMMANDS, TOOLS, served_routes

CATEGORIES = {"omni": "api", "cli": "cli", "config": "config"}
NEEDS = {
    None: "nothing",
    "page": "a browser that has signed in",
    "gateway": "the scope `execute:completions`",
    "transport": "an API key, and each tool's scopes",
    "usage": "rank read, or the scope `read:usage` for one's own",
    **{rank: f"rank {rank}" for rank in ("read", "write", "admin")},
}
ADDRESS = (
    "`$URL` is the daemon's address, by default `http://127.0.0.1:20128`. `$KEY` is a credential: see `omni-auth`."
)


class Source(msgspec.Struct, forbid_unknown_fields=True):
    name: str
    description: str
    text: str
    example: str = ""
    commands: list[str] = []
    routes: list[str] = []
    tools: list[str] = []


SOURCES = msgspec.convert(
    tomllib.loads(Path(__file__).with_name("guides.toml").read_text(encoding="utf-8")), dict[str, Source]
)


def commands_under(prefixes):
    found = (name for prefix in prefixes for name in COMMANDS if f"{name} ".startswith(f"{prefix} "))
    return list(dict.fromkeys(found))


def routes_under(prefixes, routes):
    found = (route for prefix in prefixes for route in routes if f"{route.path}/".startswith(f"{prefix}/"))
    return list(dict.fromkeys(found))


def tools_like(patterns):
    found = (name for pattern in patterns for name in TOOLS if fnmatchcase(name.removeprefix(PREFIX), pattern))
    return list(dict.fromkeys(found))


def _command_lines(names):
    for name in names:
        command = COMMANDS[name]
        context = click.Context(command)
        usage = [piece for piece in command.collect_usage_pieces(context) if piece != "[OPTIONS]"]
        options = [each for each in command.params if isinstance(each, click.Option) and not each.hidden]
        usage += ["[--json]" for option in options if option.opts == ["--json"]]
        yield f"- `{' '.join(['omniroute', name, *usage])}`: {' '.join((command.help or '').split())}"
        for option in options:
            if option.opts != ["--json"]:
                spelling, help = option.get_help_record(context)
                yield f"  - `{spelling}` {' '.join(help.split())}".rstrip()


def _route_lines(routes):
    methods = defaultdict(list)
    for method, path in routes:
        rule = rule_for(path)
        methods[path, rule and RULES[rule][method not in ("GET", "WebSocket")]].append(method)
    for (path, demand), alike in methods.items():
        yield f"- `{', '.join(alike)} {path}` needs {NEEDS[demand]}"


def _tool_lines(names):
    for name in names:
        tool = TOOLS[name]
        required = tool.input_schema.get("required", ())
        arguments = ", ".join(
            f"{argument}: {type_text(field)}" if argument in required else f"{argument}?"
            for argument, field in tool.input_schema["properties"].items()
        )
        yield f"- `{name}({arguments})`: {tool.description} Needs {', '.join(tool.scopes)}."


def _page(id, source, routes):
    parts = [f"---\nname: {id}\ndescription: {json.dumps(source.description)}\n---", f"# {source.name}"]
    parts.append(source.text.strip())
    if source.example:
        parts += [f"```sh\n{source.example.strip()}\n```", *[ADDRESS] * ("$URL" in source.example)]
    for title, lines in (
        ("Commands", _command_lines(commands_under(source.commands))),
        ("Routes", _route_lines(routes_under(source.routes, routes))),
        ("MCP tools", _tool_lines(tools_like(source.tools))),
    ):
        if listed := "\n".join(lines):
            parts += [f"## {title}", listed]
    return "\n\n".join(parts) + "\n"


def _entry(id, source, routes):
    endpoints = tuple(" ".join(route) for route in routes_under(source.routes, routes))
    category, area = CATEGORIES[id.partition("-")[0]], id.removeprefix("omni-")
    return Entry(id, source.name, source.description, category, area, endpoints, tuple(commands_under(source.commands)))


def files(routes):
    index = ",\n".join(msgspec.json.encode(_entry(id, source, routes)).decode() for id, source in SOURCES.items())
    pages = {FOLDER / id / "SKILL.md": _page(id, source, routes) for id, source in SOURCES.items()}
    return {FOLDER / "index.json": f"[\n{index}\n]\n", **pages}


if __name__ == "__main__":
    for path, text in files(trio.run(served_routes)).items():
        path.parent.mkdir(exist_ok=True)
        path.write_text(text, encoding="utf-8")
