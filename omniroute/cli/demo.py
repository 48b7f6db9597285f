"""`omniroute demo`."""

import shlex
import signal
import sys
from contextlib import suppress

import click

from omniroute.cli.dashboard import show_dashboard


@click.command("demo")
@click.option("--exit", "then_exit", is_flag=True, help="End after the story, with no dashboard.")
@click.option("--no-open", is_flag=True, help="Only print the dashboard's link.")
def demo(then_exit: bool, no_open: bool) -> None:
    """Watch a fallback, a budget stop and a crash survived. It needs no key and no network.

    It runs a throw-away daemon on scripted providers, and leaves yours alone.
    """
    from omniroute.cli.demonstration.stage import Stage
    from omniroute.cli.demonstration.story import tell
    from omniroute.cli.demonstration.traffic import Traffic

    for name in ("SIGTERM", "SIGHUP"):  # A closed terminal must leave nothing behind either.
        if hasattr(signal, name):
            signal.signal(getattr(signal, name), signal.default_int_handler)
    with suppress(KeyboardInterrupt), Stage() as stage:
        tell(stage, paced=sys.stdout.isatty())
        if not then_exit:
            click.secho("\nThe dashboard", bold=True)
            click.echo("The budget is raised, and scripted clients now send a trickle of requests. Ctrl-C ends it all.")
            traffic = Traffic(stage)
            traffic.warm_up()
            show_dashboard(stage.connect(), in_browser=not no_open)
            place = f"DATA_DIR={shlex.quote(str(stage.data_folder))} OMNIROUTE_BASE_URL={stage.url}"
            click.secho(f"\nFor another link, or to try any command:\n  {place} omniroute dashboard", dim=True)
            traffic.trickle()
    click.echo("\nThe demo's daemon and its data are gone. To start your own, run `omniroute`.")
