"""The top-level commands under their headings. A command's module is loaded only when it is used."""

from collections.abc import Iterator, MutableMapping
from importlib import import_module
from typing import NamedTuple

import click


class Entry(NamedTuple):
    name: str
    module: str
    summary: str


MENU = {
    "Getting started": (
        Entry("serve", "commands", "Run the daemon until Ctrl-C."),
        Entry("providers", "providers", "The services that requests are sent to."),
        Entry("combos", "combos", "Named lists of models to fall back through."),
        Entry("connect", "connect", "Set up a coding client."),
        Entry("dashboard", "dashboard", "Open the dashboard."),
        Entry("demo", "demo", "See it work, with no key and no network."),
    ),
    "Every day": (
        Entry("status", "commands", "Show whether the daemon runs, and its health."),
        Entry("ask", "requests", "Send a prompt and print the answer."),
        Entry("explain", "requests", "Show why a request went where it did."),
        Entry("cost", "spend", "Show calls, tokens and cost."),
        Entry("doctor", "doctor", "Find what is wrong, and say how to cure it."),
        Entry("stop", "commands", "Stop the daemon."),
    ),
    "Limits and tuning": (
        Entry("keys", "keys", "Keys for clients of the gateway and of MCP."),
        Entry("budget", "spend", "Hard limits on spend."),
        Entry("models", "models", "Prices and facts for models."),
        Entry("replay", "spend", "Run recorded traffic through another policy."),
        Entry("compression", "compression", "Compression of requests in the gateway."),
        Entry("guardrails", "guardrails", "Mask personal data and detect prompt injections."),
        Entry("settings", "settings", "Daemon-wide switches."),
    ),
    "For agents": (
        Entry("mcp", "mcp", "The MCP server."),
        Entry("call", "requests", "Call an MCP tool."),
        Entry("sources", "sources", "What agents can search and read."),
        Entry("plugins", "plugins", "Programs that see, change or block requests."),
        Entry("skills", "skills", "Small jobs that agents can run."),
        Entry("approvals", "approvals", "Your word on code that may run."),
        Entry("agents", "agents", "Coding agents that run at a vendor."),
    ),
    "Looking after it": (
        Entry("config", "config", "The whole set-up as one file."),
        Entry("import", "importing", "Move in from the TypeScript OmniRoute or LiteLLM."),
        Entry("service", "service", "Start the daemon when you log in."),
        Entry("log", "log", "The event log."),
        Entry("token", "commands", "Print the owner's key."),
        Entry("completion", "completion", "Print a script for your shell's Tab key."),
    ),
    "More": (
        Entry("compress", "compression", "Compress stdin to stdout."),
        Entry("radar", "feeds", "A signed list of free-tier models."),
        Entry("proxies", "feeds", "A list of proxies to pick from."),
        Entry("gamification", "gamification", "Points, badges, invites and play tokens."),
    ),
}


class LazyCommands(MutableMapping[str, click.Command]):
    def __init__(self) -> None:
        self._known: dict[str, Entry | click.Command] = {each.name: each for part in MENU.values() for each in part}

    def __getitem__(self, name: str) -> click.Command:
        if not isinstance(found := self._known[name], Entry):
            return found
        members = vars(import_module(f"omniroute.cli.{found.module}")).values()
        return next(each for each in members if isinstance(each, click.Command) and each.name == name)

    def __setitem__(self, name: str, command: click.Command) -> None:
        self._known[name] = command

    def __delitem__(self, name: str) -> None:
        del self._known[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._known)

    def __len__(self) -> int:
        return len(self._known)


def write_menu(formatter: click.HelpFormatter) -> None:
    width = max(len(entry.name) for entries in MENU.values() for entry in entries)
    for heading, entries in MENU.items():
        with formatter.section(heading):
            formatter.write_dl([(entry.name.ljust(width), entry.summary) for entry in entries])
