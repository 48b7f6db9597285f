"""What the tools, routes and commands of gamification call."""

from statistics import fmean, pstdev
from typing import Any

from eventlog import EventLog
from omniroute.access.callers import Caller
from omniroute.access.keys import Keys
from omniroute.access.vault import Vault
from omniroute.base.clock import HOUR_MS, Clock, iso
from omniroute.base.errors import Refusal
from omniroute.context.outside import Outside
from omniroute.extensions.gamification import tables
from omniroute.extensions.gamification.invites import Invites, Issued, Redeemed, Revoked
from omniroute.extensions.gamification.players import Players
from omniroute.extensions.gamification.rules import BADGES, Board, Standing, describe_badges, describe_level
from omniroute.extensions.gamification.servers import Servers, ServerSet
from omniroute.extensions.gamification.standings import Standings
from omniroute.extensions.gamification.tokens import Booked, Tokens

EVENTS = (Booked, Issued, Redeemed, Revoked, ServerSet)
PROJECTIONS = tables.PROJECTIONS
UNUSUAL_XP_AN_HOUR = 1000


class Game:
    def __init__(self, log: EventLog, keys: Keys, vault: Vault, outside: Outside, clock: Clock, own_port: int) -> None:
        self._players = Players(keys)
        self._standings = Standings(log, clock)
        self._clock = clock
        self.tokens = Tokens(log, self._players, vault, clock)
        self.invites = Invites(log, self._players, vault, clock)
        self.servers = Servers(log, vault, outside, clock, own_port)
        self.children = [self.tokens.child, self.invites.child, self.servers.child]

    async def profile(self, caller: Caller, named: str | None) -> dict[str, Any]:
        id, standing = await self._standing(caller, named)
        return {
            "apiKeyId": id,
            "name": self._players.names().get(id),
            "totalXp": standing.xp,
            **describe_level(standing.xp),
            "streak": standing.streak_at(self._clock()),
            "longestStreak": standing.longest_streak,
            "badges": [{"id": badge, "unlockedAt": iso(at_ms)} for badge, at_ms in standing.badges.items()],
            "balance": self.tokens.state.of(id),
        }

    async def badges(self, caller: Caller, named: str | None, category: str | None) -> dict[str, Any]:
        if not named:
            return {"definitions": describe_badges(category)}
        id, standing = await self._standing(caller, named)
        earned = [
            {"apiKeyId": id, "badgeId": badge.id, "unlockedAt": iso(standing.badges[badge.id]), "badgeName": badge.name}
            | {"badgeDescription": badge.description, "badgeIcon": None}
            | {"badgeCategory": badge.category, "badgeRarity": badge.rarity}
            for badge in map(BADGES.__getitem__, standing.badges)
        ]
        return {"earned": earned}

    async def leaderboard(self, caller: Caller, board: Board, limit: int) -> list[dict[str, Any]]:
        """Points tell of usage, so a key that may not see others' usage gets only its own row."""
        shown = [row for row in await self._ranked(board) if caller.sees_everyone or row[0] == caller.id]
        names = self._players.names()
        return [
            {"apiKeyId": id, "name": names.get(id), "scope": board, "rank": rank, "score": score}
            | {"updatedAt": iso(updated_ms)}
            for id, rank, score, updated_ms in shown[:limit]
        ]

    async def rank(self, caller: Caller, named: str | None, board: Board) -> int:
        wanted = self._players.viewed(caller, named)
        return next((rank for id, rank, *_ in await self._ranked(board) if id == wanted), 0)

    async def ledger(self, caller: Caller, named: str | None, offset: int, limit: int) -> dict[str, Any]:
        id = self._players.viewed(caller, named)
        return {"entries": await self.tokens.entries(id, offset, limit), "balance": self.tokens.state.of(id)}

    async def anomalies(self, caller: Caller) -> list[dict[str, Any]]:
        if not caller.sees_everyone:
            raise Refusal(403, "AUTH_SCOPE", "Anomalies tell of other keys' usage, so they need the scope manage.")
        before, now = await self._standings.read(self._clock() - HOUR_MS), await self._standings.read()
        gains = {id: gain for id, each in now.items() if (gain := each.xp - (before[id].xp if id in before else 0)) > 0}
        mean, spread = (fmean(gains.values()), pstdev(gains.values())) if gains else (0, 0)
        return [
            {"apiKeyId": id, "xpLastHour": gain, "zScore": round((gain - mean) / spread, 2) if spread else None}
            for id, gain in sorted(gains.items(), key=lambda item: (-item[1], item[0]))
            if gain > UNUSUAL_XP_AN_HOUR
        ]

    async def _standing(self, caller: Caller, named: str | None) -> tuple[str, Standing]:
        id = self._players.viewed(caller, named)
        return id, (await self._standings.read()).get(id, Standing())

    async def _ranked(self, board: Board) -> list[tuple[str, int, int, int]]:
        """Each key with a score: its id, rank, score and latest deed. Ties share a rank."""
        standings, now_ms = await self._standings.read(), self._clock()
        scores = [(score, id) for id, each in standings.items() if (score := each.score(board, now_ms))]
        ranks: dict[int, int] = {}
        return [
            (id, ranks.setdefault(score, place), score, standings[id].updated_ms)
            for place, (score, id) in enumerate(sorted(scores, key=lambda pair: (-pair[0], pair[1])), 1)
        ]
