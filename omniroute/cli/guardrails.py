"""`omniroute guardrails`."""

import click


@click.group()
def guardrails() -> None:
    pass
