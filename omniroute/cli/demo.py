"""`omniroute demo`."""

import click


@click.command("demo")
def demo() -> None:
    pass
