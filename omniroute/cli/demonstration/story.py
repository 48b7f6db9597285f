"""Four scenes. Each runs the commands that it shows, and prints what they printed."""

import shlex
import textwrap
import time

import click

from omniroute.cli.demonstration.scripted import ESSAY, FLAKY, STEADY
from omniroute.cli.demonstration.stage import Stage

PAUSE_S = 0.3
WIDTH = 98
MOST_ESSAYS = 6
_ASK_FOR_ESSAY = ("ask", ESSAY, "-m", STEADY.target)


class _Narrator:
    def __init__(self, stage: Stage, paced: bool) -> None:
        self._stage = stage
        self._pause_s = PAUSE_S * paced

    def scene(self, title: str, line: str) -> None:
        time.sleep(2 * self._pause_s)
        click.secho(f"\n{title}", bold=True)
        click.echo(line)

    def prompt(self, command: str) -> None:
        time.sleep(self._pause_s)
        click.secho(f"\n  $ {command}", fg="cyan")

    def run(self, *arguments: str, may_fail: bool = False) -> bool:
        self.prompt(shlex.join(["omniroute", *arguments]))
        done = self._stage.run(*arguments)
        lines = done.stdout.strip().splitlines()
        if done.returncode:  # An error is prose, which can be wrapped as a table cannot.
            lines = [part for line in lines for part in textwrap.wrap(line, WIDTH, break_on_hyphens=False)]
        click.secho(textwrap.indent("\n".join(lines), "  "), fg="yellow" if done.returncode else None)
        _expect(may_fail or not done.returncode, "that command to succeed")
        return not done.returncode


def tell(stage: Stage, *, paced: bool) -> None:
    click.echo(f"This is a real, throw-away daemon at {stage.url}. Your own is left alone.")
    click.echo("Its providers are scripted: no model answers, no money is spent, and nothing leaves this machine.")
    narrator = _Narrator(stage, paced)

    narrator.scene("1. A fallback", f"A combo tries its members in order. {FLAKY.provider} is down.")
    narrator.run("combos", "create", "main", FLAKY.target, STEADY.target)
    narrator.run("ask", "Hello", "-m", "main")

    narrator.scene("2. Why it went there", "Every route is in the event log, and can be decided again from it.")
    narrator.run("explain")

    narrator.scene("3. A budget stop", "The most that a call can cost is reserved before it is sent.")
    narrator.run("budget", "set", "--daily-usd", "0.05")
    answered = (narrator.run(*_ASK_FOR_ESSAY, may_fail=True) for _ in range(MOST_ESSAYS))
    _expect(not all(answered), "the budget to refuse a request")

    narrator.scene("4. A crash", "The daemon gets no chance to save anything.")
    narrator.run("cost")
    before = stage.connect().ask("GET", "/api/usage")["total"]
    narrator.prompt(f"kill -9 {stage.process.pid}")
    stage.kill()
    narrator.prompt("omniroute serve --port 0 &")
    stage.serve()
    click.echo(f"  It is back at {stage.url}, as process {stage.process.pid}.")
    narrator.run("cost")
    _expect(stage.connect().ask("GET", "/api/usage")["total"] == before, "the same spend as before the crash")
    _expect(not narrator.run(*_ASK_FOR_ESSAY, may_fail=True), "the budget to hold after the crash")
    click.secho("\nThe spend is intact, and the budget still holds.", fg="green")


def _expect(holds: bool, what: str) -> None:
    if not holds:
        raise click.ClickException(f"The demo expected {what}.")
