"""`omniroute config`."""

import click


@click.group("config")
def config() -> None:
    pass
