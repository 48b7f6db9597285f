"""The names that a caller can put in `model`."""

from typing import Any

from attrs import frozen

from omniroute.access.callers import Reach
from omniroute.providers.listing import ModelLists
from omniroute.routing.combos import Combos
from omniroute.routing.decision import members, within_reach


@frozen
class Catalog:
    _combos: Combos
    _lists: ModelLists

    async def models(self, reach: Reach | None) -> list[dict[str, Any]]:
        """`created` is 0 where we do not know it, since OpenAI clients need a number."""
        book = self._combos.state
        active = [combo for combo in book.by_name.values() if combo.active]
        combos = [combo for combo in active if within_reach(reach, combo, members(book, combo))]
        targets = [name for name in await self._lists.targets() if not reach or reach.has_model(*name.split("/", 1))]
        return [
            *(_entry(combo.name, "combo", combo.created_ms // 1000) for combo in combos),
            *(_entry(target, target.partition("/")[0], 0) for target in targets),
        ]


def _entry(name: str, owner: str, created_s: int) -> dict[str, Any]:
    return {"id": name, "object": "model", "created": created_s, "owned_by": owner}
