"""`omniroute dashboard`."""

import os
import sys
import webbrowser

import click

from omniroute.cli.client import Daemon, find_or_start
from omniroute.cli.endpoint import Locator


@click.command()
@click.option("--no-open", is_flag=True, help="Only print the link.")
def dashboard(no_open: bool) -> None:
    """Open the dashboard, through a link that works once."""
    show_dashboard(find_or_start(Locator(os.environ)), in_browser=not no_open)


def show_dashboard(daemon: Daemon, *, in_browser: bool) -> None:
    link = daemon.url + daemon.ask("POST", "/api/dashboard/links")["path"]
    click.echo(link)
    # With no display, the module would start a text browser in this terminal.
    has_display = sys.platform != "linux" or any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY", "BROWSER")))
    if in_browser and has_display:
        webbrowser.open(link)
