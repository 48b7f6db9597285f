"""The names that a caller can put in `model`."""

from typing import Any

from attrs import frozen

from omniroute.providers.listing import ModelLists
from omniroute.routing.combos import Combos


@frozen
class Catalog:
    _combos: Combos
    _lists: ModelLists

    async def models(self) -> list[dict[str, Any]]:
        """`created` is 0 where we do not know it, since OpenAI clients need a number."""
        combos = [combo for combo in self._combos.state.by_name.values() if combo.active]
        return [
            *(_entry(combo.name, "combo", combo.created_ms // 1000) for combo in combos),
            *(_entry(target, target.partition("/")[0], 0) for target in await self._lists.targets()),
        ]


def _entry(name: str, owner: str, created_s: int) -> dict[str, Any]:
    return {"id": name, "object": "model", "created": created_s, "owned_by": owner}
