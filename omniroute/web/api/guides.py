"""/api/agent-skills."""

from quart import Blueprint


def routes() -> Blueprint:
    return Blueprint("guides", __name__, url_prefix="/api/agent-skills")
