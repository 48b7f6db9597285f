"""/api/v1/agents."""

from quart import Blueprint

from omniroute.extensions.cloud.agents import CloudAgents


def routes(agents: CloudAgents) -> Blueprint:
    return Blueprint("agents", __name__, url_prefix="/api/v1/agents")
