"""`omniroute doctor`."""

import http.client
import os
from collections.abc import Callable, Iterable, Iterator
from functools import partial

import click

from omniroute import __version__
from omniroute.base.folder import DEFAULT_PORT, StartupError
from omniroute.base.original import find_original
from omniroute.cli.client import Daemon, DaemonError, find
from omniroute.cli.doctor import machine
from omniroute.cli.doctor.clients import clients
from omniroute.cli.doctor.findings import Finding
from omniroute.cli.doctor.running import Examination
from omniroute.cli.endpoint import Locator
from omniroute.cli.output import json_option, print_json, printable
from omniroute.cli.progress import waiting

Checks = dict[str, Callable[[], Iterable[Finding]]]
_COLOURS = {"ok": "green", "note": "blue", "warning": "yellow", "broken": "red"}
_FAULTS = (DaemonError, StartupError, OSError, http.client.HTTPException)


@click.command()
@click.option("--deep", is_flag=True, help="Read the whole log, however long it is.")
@click.option("--providers", "call_providers", is_flag=True, help="Also ask each provider for its list of models.")
@json_option
@click.pass_context
def doctor(context: click.Context, deep: bool, call_providers: bool, as_json: bool) -> None:
    """Find what is wrong, and say how to cure it. Exits with 1 if something is broken.

    It starts no daemon and repairs nothing.
    """
    checks = _plan(Locator(os.environ), context.find_root().params["port"], deep, call_providers)
    findings: list[Finding] = []
    with waiting("Checking", steps=len(checks)) as advance:
        for subject, check in checks.items():
            try:
                findings.extend(check())
            except _FAULTS as error:
                findings.append(_unchecked(subject, error))
            advance()
    broken, warnings = (sum(each.level == level for each in findings) for level in ("broken", "warning"))
    if as_json:
        print_json({"healthy": not broken, "findings": [each._asdict() for each in findings]})
    else:
        for each in findings:
            level = click.style(f"{each.level:8}", fg=_COLOURS[each.level])
            click.echo(level + printable(f"{each.subject:10} {each.message}"))
            if each.cure:
                click.echo(printable(f"{'':19}-> {each.cure}"))
        click.echo(f"\n{broken or 'Nothing'} broken, {warnings or 'no'} warning{'s' * (warnings != 1)}.")
    raise SystemExit(int(bool(broken)))


def _unchecked(subject: str, error: Exception) -> Finding:
    cure = "Cure what else is broken, and run this as the owner: without OMNIROUTE_API_KEY, where the daemon runs."
    return Finding("broken", subject, f"It could not be checked: {error}", cure)


def _plan(locator: Locator, port: int | None, deep: bool, call_providers: bool) -> Checks:
    folder, local = locator.folder, locator.may_start
    checks: Checks = {"folder": partial(machine.permissions, folder)} if local else {}
    try:
        daemon = find(locator)
    except _FAULTS as error:
        failure = _unchecked("daemon", error)
        return checks | {"daemon": lambda: [failure]}
    if local:
        checks["store"] = partial(machine.store, folder, every_page=deep and daemon is None)
    if daemon is None and not local:
        cure = "Start that daemon, or unset OMNIROUTE_BASE_URL."
        return {"daemon": lambda: [Finding("broken", "daemon", str(locator.not_running()), cure)]}
    if daemon is None:
        checks["daemon"] = partial(machine.absent_daemon, folder, port)
        checks["clients"] = partial(clients, folder, None, None)
        return checks | {"import": lambda: _original(locator, not folder.store.exists())}
    if daemon.version != __version__:
        message = f"It is version {daemon.version}, and this command is {__version__}."
        cure = "Run `omniroute stop`, and start it again." if local else "Install the same version on both machines."
        return checks | {"daemon": lambda: [Finding("broken", "daemon", message, cure)]}
    return checks | _of_running(locator, daemon, port, deep, call_providers)


def _of_running(locator: Locator, daemon: Daemon, port: int | None, deep: bool, call_providers: bool) -> Checks:
    exam = Examination(daemon)

    def nodes() -> list[dict[str, str]]:
        return exam.listed("provider-nodes", "nodes")

    checks: Checks = {
        "daemon": partial(exam.daemon, DEFAULT_PORT if port is None else port),
        "providers": exam.providers,
    }
    if call_providers:
        checks["model lists"] = lambda: (finding for each in nodes() for finding in exam.reach(each["name"]))
    checks |= {"combos": exam.combos, "budgets": exam.budgets, "keys": exam.keys, "plugins": exam.extensions}
    if locator.may_start:
        checks["clients"] = lambda: clients(locator.folder, daemon.url, exam.listed("keys"))
        checks["import"] = lambda: _original(
            locator, not exam.listed("combos") and all(it["keyVariable"] for it in nodes())
        )
    return checks | {"log": partial(exam.log, deep=deep)}


def _original(locator: Locator, nothing_is_set_up: bool) -> Iterator[Finding]:
    if nothing_is_set_up and (found := find_original(locator.environ)):
        message = f"The TypeScript OmniRoute's data is at {found}, and nothing is set up here."
        yield Finding("note", "import", message, "omniroute import")
