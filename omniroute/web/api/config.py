"""The set-up as one document, and its changes."""

from quart import Blueprint

from omniroute.setup.service import Setup


def routes(setup: Setup) -> Blueprint:
    return Blueprint("config", __name__, url_prefix="/api")
