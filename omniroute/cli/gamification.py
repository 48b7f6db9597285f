"""`omniroute gamification`."""

import click


@click.group()
def gamification() -> None:
    pass
