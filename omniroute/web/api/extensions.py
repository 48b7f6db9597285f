"""The routes of the extensions."""

from quart import Blueprint

from omniroute.extensions.hub import Extensions
from omniroute.web.api import agents, gamification, guides


def routes(extensions: Extensions) -> Blueprint:
    api = Blueprint("extensions", __name__)
    for each in (agents.routes(extensions.cloud), gamification.routes(extensions.game), guides.routes()):
        api.register_blueprint(each)
    return api
