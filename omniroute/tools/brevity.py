"""Compression of what the MCP server itself sends: tools' descriptions, and browser trees in their results."""

from collections.abc import Iterable
from functools import cache
from typing import Any

import trio
from attrs import frozen

from omniroute.access.callers import Caller
from omniroute.compression import caveman, tree
from omniroute.compression.ccr import DEFAULT_TTL_S, CcrStore
from omniroute.compression.recipe import NO_REST, Recipe
from omniroute.compression.settings import CompressionSettings
from omniroute.compression.shortening import rest_hint
from omniroute.tools.declaration import Tool
from omniroute.tools.profile import Profile
from omniroute.wire.reply import BYTES_PER_TOKEN


@cache
def _terse(description: str) -> str:
    return caveman.compress(description, "full")


@frozen
class Brevity:
    _settings: CompressionSettings
    _store: CcrStore
    _allowed_by_environment: bool

    def description(self, tool: Tool, profile: Profile) -> str:
        wanted = self._settings.state.values.mcp_description_compression_enabled
        return (
            _terse(tool.description) if wanted and self._allowed_by_environment and profile.terse else tool.description
        )

    def estimate(self, tools: Iterable[Tool], profile: Profile) -> dict[str, Any]:
        """For one listing of these tools. Nothing is added up over time."""
        sizes = [(len(tool.description), len(self.description(tool, profile))) for tool in tools]
        before, after = (sum(pair[side] for pair in sizes) for side in (0, 1))
        return {
            "descriptionsCompressed": sum(new < old for old, new in sizes),
            "charsBefore": before,
            "charsAfter": after,
            "charsSaved": before - after,
            "estimatedTokensSaved": (before - after) // BYTES_PER_TOKEN,
            **dict.fromkeys(("persistedEstimatedTokensSaved", "persistedSnapshots", "snapshots")),
            "source": "mcp_metadata_estimate",
            "notProviderUsage": True,
        }

    async def fold_trees(self, value: Any, caller: Caller) -> Any:
        if isinstance(value, dict):
            return {name: await self.fold_trees(inner, caller) for name, inner in value.items()}
        if isinstance(value, list):
            return [await self.fold_trees(inner, caller) for inner in value]
        if not (isinstance(value, str) and tree.SIGN in value):
            return value
        recipe = Recipe.of_mode("off", self._settings.state.values)
        folded = await trio.to_thread.run_sync(recipe.tree, value, "", abandon_on_cancel=True)
        if NO_REST in folded and not caller.missing(["read:compression"]):
            block = await self._store.store(
                caller.id, value, content_type="text/plain", source="compression", ttl_s=DEFAULT_TTL_S
            )
            folded = folded.replace(NO_REST, rest_hint(block)) if block else folded
        return folded
