"""/api/gamification."""

from quart import Blueprint

from omniroute.extensions.gamification.game import Game


def routes(game: Game) -> Blueprint:
    return Blueprint("gamification", __name__, url_prefix="/api/gamification")
