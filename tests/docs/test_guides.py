"""The guides are current, and all that they name exists."""

import json
import re
import shlex

import click
import pytest
import trio

from omniroute.cli.commands import omniroute
from omniroute.extensions.guides.catalog import FOLDER
from omniroute.tools.declaration import PREFIX
from tests.docs.declared import COMMANDS, METHODS, TOOLS, served_routes
from tests.docs.guides import SOURCES, commands_under, files, routes_under, tools_like

CODE = re.compile(r"```\w*\n(.*?)```|`([^`]+)`", re.DOTALL)
COMMAND = re.compile(r"(?<![\w./-])omniroute ([^\n]*)")
OPTION = re.compile(r"(?<![\w-])--?[a-z][a-z-]*")
METHOD = "|".join(METHODS)
ROUTE = re.compile(rf'(?:^|((?:(?:{METHOD}),? )+)"?(?:\$URL)?|\$URL)(/(?:api|v1|mcp|healthz)\b[\w/{{}}-]*)')
TOOL = re.compile(r"\b(?:omniroute|plugin|gamification|notion|obsidian|local_corpus)_[a-z_]+\b(?!\*)")


@pytest.fixture(scope="module")
def routes():
    return trio.run(served_routes)


def resolved(words):
    command = omniroute
    while isinstance(command, click.Group) and words and re.fullmatch("[a-z][a-z-]*", words[0]):
        command, words = command.commands.get(words[0]), words[1:]
    return command, words


def options_of(command):
    options = command.get_params(click.Context(command))
    return {name for option in options for name in (*option.opts, *option.secondary_opts)}


def unknown_commands(spans):
    named = set()
    for line in (line for span in spans for line in COMMAND.findall(span)):
        command, _ = resolved(line.split())
        known = options_of(command) if command else set()
        named |= known
        if not command or set(OPTION.findall(re.sub(r"""'.*?'|".*?\"""", "", line))) - known:
            yield f"omniroute {line}"
    yield from (name for span in spans if span.startswith("-") for name in OPTION.findall(span) if name not in named)


def unknown_routes(spans, routes):
    for line in (line for span in spans if span != "/v1" for line in span.splitlines()):
        for methods, path in ROUTE.findall(line):
            served = {each.method for each in routes if re.fullmatch(re.sub("{.*?}", "[^/]+", each.path), path)}
            by_curl = ["POST" if "--json" in line else "GET"] * line.startswith("curl")
            if not served or set(re.findall(METHOD, methods) or by_curl) - served:
                yield methods + path


def unknown_names(text, routes):
    spans = [block or " ".join(inline.split()) for block, inline in CODE.findall(text)]
    guides = [span for span in spans if re.fullmatch(r"(omni|cli|config)-[a-z0-9-]+", span) and span not in SOURCES]
    tools = [name for name in TOOL.findall(text) if name not in TOOLS]
    return [*unknown_commands(spans), *unknown_routes(spans, routes), *tools, *guides]


def test_the_guides_are_current(routes):
    shipped = [FOLDER / "index.json", *FOLDER.glob("*/SKILL.md")]
    assert {path: path.read_text(encoding="utf-8") for path in shipped} == files(routes), "run `just docs`"


def test_all_that_a_guide_names_exists(routes):
    pages = {path.parent.name: text for path, text in files(routes).items() if path.suffix == ".md"}
    assert {id: unknown for id, text in pages.items() if (unknown := unknown_names(text, routes))} == {}


@pytest.mark.parametrize(
    "text",
    [
        "`omniroute tunnel`",
        "`omniroute keys\nmint`",
        "`omniroute keys list --rank read`",
        "`omniroute keys list` takes `--rank`",
        "```sh\necho | omniroute ask - -x main\n```",
        "`/api/webhooks`",
        "`DELETE /api/status`",
        '```sh\ncurl -X PUT "$URL/api/keys"\n```',
        """```sh\ncurl "$URL/api/usage?by=day" --json '{}'\n```""",
        "omniroute_get_wealth",
        "`cli-nothing`",
    ],
)
def test_a_wrong_name_is_noticed(text, routes):
    assert len(unknown_names(text, routes)) == 1


def test_the_examples_give_commands_and_tools_what_they_take():
    lines = [line for source in SOURCES.values() for line in COMMAND.findall(source.example)]
    assert lines
    for line in lines:
        command, words = resolved(shlex.split(re.sub(r'( [<>] .*|\)")$', "", line), comments=True))
        if command is not omniroute:
            command.make_context(line, list(words))
        if command is COMMANDS["call"]:
            tool, arguments = TOOLS.get(words[0]) or TOOLS[PREFIX + words[0]], json.loads([*words, "{}"][1])
            assert set(arguments) <= set(tool.input_schema["properties"]), line
            tool.validate(arguments)


def test_every_prefix_selects_something(routes):
    selectors = {"commands": commands_under, "routes": lambda each: routes_under(each, routes), "tools": tools_like}
    idle = {
        prefix
        for source in SOURCES.values()
        for kind, select in selectors.items()
        for prefix in getattr(source, kind)
        if not select([prefix])
    }
    assert sorted(idle) == []


def test_every_command_route_and_tool_is_in_a_guide(routes):
    left = {*COMMANDS, *routes, *TOOLS}
    for source in SOURCES.values():
        left -= {*commands_under(source.commands), *routes_under(source.routes, routes), *tools_like(source.tools)}
    assert left == set(), "add them to tests/docs/guides.toml"
