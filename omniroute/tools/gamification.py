"""Tools for points, badges, invites and play tokens."""

from typing import Annotated

from msgspec import Meta

from omniroute.access.callers import Caller
from omniroute.extensions.gamification.game import Game
from omniroute.extensions.gamification.rules import Board
from omniroute.tools.declaration import Result, SoftFailure, tool


@tool("read:gamification")
async def gamification_leaderboard(
    game: Game, caller: Caller, *, scope: Board = "global", limit: Annotated[int, Meta(ge=1, le=100)] = 50
) -> Result:
    """Top scores; only your own without manage."""
    return {"entries": await game.leaderboard(caller, scope, limit)}


@tool("read:gamification")
async def gamification_rank(
    game: Game, caller: Caller, *, api_key_id: str | None = None, scope: Board = "global"
) -> Result:
    """Your place on a board, or 0."""
    return {"rank": await game.rank(caller, api_key_id, scope)}


@tool("read:gamification")
async def gamification_profile(game: Game, caller: Caller, *, api_key_id: str | None = None) -> Result:
    """Your XP, level, streak, badges and balance."""
    return await game.profile(caller, api_key_id)


@tool("read:gamification")
async def gamification_badges(
    game: Game, caller: Caller, *, api_key_id: str | None = None, category: str | None = None
) -> Result:
    """All badges, or those a key has earned."""
    return await game.badges(caller, api_key_id, category)


@tool("write:gamification", effect="changes")
async def gamification_transfer(
    game: Game,
    caller: Caller,
    *,
    from_api_key_id: str | None = None,
    to_api_key_id: str,
    amount: int,
    reason: str | None = None,
    idempotency_key: str | None = None,
) -> Result:
    """Send your play tokens to another key."""
    outcome = await game.tokens.transfer(caller, from_api_key_id, to_api_key_id, amount, reason, idempotency_key)
    return outcome if outcome["success"] else SoftFailure(outcome["error"], **outcome)


@tool("write:gamification", effect="adds")
async def gamification_invite(
    game: Game,
    caller: Caller,
    *,
    api_key_id: str | None = None,
    server_url: str | None = None,
    max_uses: int = 1,
    redeem: str | None = None,
) -> Result:
    """Issue a 7-day invite, or redeem a code."""
    if redeem:
        return {"code": redeem, "token": None, **await game.invites.redeem(caller, api_key_id, redeem)}
    return await game.invites.issue(caller, api_key_id, server_url, max_uses)


@tool("read:gamification")
async def gamification_servers(game: Game) -> Result:
    """List the peer servers."""
    return {"servers": await game.servers.describe_all()}


@tool("read:gamification")
async def gamification_anomalies(game: Game, caller: Caller) -> Result:
    """Keys with over 1000 XP in the past hour; needs manage."""
    return {"anomalies": await game.anomalies(caller)}


TOOLS = (
    gamification_leaderboard,
    gamification_rank,
    gamification_profile,
    gamification_badges,
    gamification_transfer,
    gamification_invite,
    gamification_servers,
    gamification_anomalies,
)
