"""What earns points, levels and badges. All of it is a pure function of each key's hours."""

from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

from attrs import Factory, define, evolve

from omniroute.base.clock import DAY_MS
from omniroute.base.periods import Span, window

Board = Literal["global", "weekly", "monthly", "tokens_shared"]
XP = {"requests": 1, "combo_uses": 2, "combos": 10, "invites": 50}
PROVIDER_XP, MODEL_XP, DAY_XP, STREAK_DAY_XP, BADGE_XP = 5, 3, 5, 2, 10
TOKENS_PER_XP = 1000
QUICK_MS = 500
_SPANS: tuple[Span, ...] = ("weekly", "monthly")
_TITLES = (
    (76, "Legend", "diamond"),
    (51, "Master", "platinum"),
    (26, "Expert", "gold"),
    (11, "Explorer", "silver"),
    (1, "Beginner", "bronze"),
)


class Badge(NamedTuple):
    id: str
    category: str
    rarity: str
    measure: str
    least: int
    description: str

    @property
    def name(self) -> str:
        return self.id.replace("-", " ").title()


def _series(category: str, measure: str, wording: str, steps: Mapping[str, int]) -> list[Badge]:
    return [
        Badge(id, category, rarity, measure, least, wording.format(least))
        for (id, least), rarity in zip(steps.items(), ("common", "uncommon", "rare", "legendary"), strict=True)
    ]


_OPEN_BADGES = (
    *_series(
        "usage",
        "requests",
        "Requests answered: {:,}",
        {"first-token": 1, "token-consumer": 1000, "token-machine": 10_000, "token-whale": 100_000},
    ),
    *_series(
        "sharing",
        "shared",
        "Tokens sent to other keys: {:,}",
        {"generous": 10**3, "philanthropist": 10**4, "token-santa": 10**5, "community-hero": 10**6},
    ),
    *_series(
        "streak",
        "streak",
        "Days in a row: {}",
        {"daily-user": 3, "weekly-warrior": 7, "monthly-master": 30, "unstoppable": 365},
    ),
    Badge("explorer", "contribution", "uncommon", "providers", 5, "Providers used: 5"),
    Badge("polyglot", "contribution", "rare", "models", 10, "Models used: 10"),
    Badge("architect", "contribution", "uncommon", "combos", 3, "Combos created: 3"),
    Badge("speedster", "contribution", "rare", "quick", 100, f"100 requests or more, averaging under {QUICK_MS} ms"),
)
SECRET = Badge("secret-badge", "rare", "legendary", "badges", len(_OPEN_BADGES), "Every other badge")
BADGES = {badge.id: badge for badge in (*_OPEN_BADGES, SECRET)}


@define
class Standing:
    xp: int = 0
    requests: int = 0
    request_ms: int = 0
    shared: int = 0
    combos: int = 0
    providers: frozenset[str] = frozenset()
    models: frozenset[str] = frozenset()
    last_day: int = -2
    streak: int = 0
    longest_streak: int = 0
    updated_ms: int = 0
    badges: dict[str, int] = Factory(dict)
    """The start of the hour in which each was earned."""
    periods: dict[str, tuple[int, int]] = Factory(dict)
    """The end of the latest week and month with points, and those points."""

    def copy(self) -> "Standing":
        return evolve(self, badges=dict(self.badges), periods=dict(self.periods))

    def score(self, board: Board, now_ms: int) -> int:
        if board in ("global", "tokens_shared"):
            return self.xp if board == "global" else self.shared
        end_ms, xp = self.periods.get(board, (0, 0))
        return xp if now_ms < end_ms else 0

    def streak_at(self, now_ms: int) -> int:
        """It lives until a whole day has gone by without a request."""
        return self.streak if now_ms // DAY_MS - self.last_day <= 1 else 0

    def add(self, hour: Mapping[str, Any]) -> None:
        """Hours come in order, each once."""
        start_ms, shared_before = hour["hour_ms"], self.shared
        self.requests += hour["requests"]
        self.request_ms += hour["request_ms"]
        self.shared += hour["shared"]
        self.combos += hour["combos"]
        gain = sum(hour[deed] * xp for deed, xp in XP.items())
        gain += self.shared // TOKENS_PER_XP - shared_before // TOKENS_PER_XP
        if hour["requests"]:
            gain += self._attend(start_ms // DAY_MS) + self._explore(hour["targets"].split("\n"))
        gain += self._unlock(start_ms)
        self.xp += gain
        self.updated_ms = hour["last_at_ms"]
        for span in _SPANS:
            end_ms, xp = self.periods.get(span, (0, 0))
            self.periods[span] = (end_ms, xp + gain) if start_ms < end_ms else (window(span, "UTC", start_ms)[1], gain)

    def _attend(self, day: int) -> int:
        if day == self.last_day:
            return 0
        self.streak = self.streak + 1 if day == self.last_day + 1 else 1
        self.last_day, self.longest_streak = day, max(self.longest_streak, self.streak)
        return DAY_XP + STREAK_DAY_XP * self.streak * (self.streak > 1)

    def _explore(self, targets: list[str]) -> int:
        """A key's first provider and model are no switch."""
        if self.models.issuperset(targets):
            return 0
        providers, models = len(self.providers) or 1, len(self.models) or 1
        self.models = self.models.union(targets)
        self.providers = self.providers.union(target.partition("/")[0] for target in targets)
        return (len(self.providers) - providers) * PROVIDER_XP + (len(self.models) - models) * MODEL_XP

    def _unlock(self, at_ms: int) -> int:
        measures = {"requests": self.requests, "shared": self.shared, "streak": self.streak, "combos": self.combos}
        measures |= {"providers": len(self.providers), "models": len(self.models)}
        measures["quick"] = self.requests * (self.request_ms < QUICK_MS * self.requests)
        before = len(self.badges)
        for badge in _OPEN_BADGES:
            if measures[badge.measure] >= badge.least:
                self.badges.setdefault(badge.id, at_ms)
        if len(self.badges) == SECRET.least:
            self.badges[SECRET.id] = at_ms
        return (len(self.badges) - before) * BADGE_XP


def describe_level(xp: int) -> dict[str, Any]:
    """Level n begins at 40 n^2.5 points. Squaring keeps the comparison exact."""
    level = max(1, int((xp / 40) ** 0.4) - 1)
    while 1600 * (level + 1) ** 5 <= xp**2:
        level += 1
    title, tier = next((title, tier) for first, title, tier in _TITLES if level >= first)
    return {"level": level, "title": title, "tier": tier}


def describe_badges(category: str | None) -> list[dict[str, Any]]:
    return [
        {"id": badge.id, "name": badge.name, "description": badge.description, "icon": None}
        | {"category": badge.category, "rarity": badge.rarity, "criteria": f"{badge.measure} >= {badge.least}"}
        | {"hidden": int(badge is SECRET), "createdAt": None}
        for badge in BADGES.values()
        if not category or category == badge.category
    ]
