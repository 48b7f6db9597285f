"""`omniroute agents`."""

import click


@click.group()
def agents() -> None:
    pass
