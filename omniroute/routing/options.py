"""A combo's strategy and `config`, under the names that the API knows them by."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from omniroute.routing.contest import Factor, Pack

ALIASES = {
    "usage": "least-used",
    "context": "context-optimized",
    "weekly-reset": "reset-window",
    "reset-window-order": "reset-window",
}
ENSEMBLES = ("fusion", "pipeline")
"""These call several members for one answer."""
AutoRule = Literal["rules", "score", "cost", "eco", "latency", "fast", "sla-aware", "sla", "lkgp"]

_Count = Annotated[int, Meta(ge=1, le=100_000)]
_Ms = Annotated[int, Meta(ge=0, le=3_600_000)]
_Share = Annotated[float, Meta(ge=0, le=1)]
_Name = Annotated[str, Meta(min_length=1, max_length=256)]


class _Options(Struct, frozen=True, rename="camel", omit_defaults=True):
    pass


class AutoOptions(_Options, frozen=True):
    router_strategy: AutoRule | None = None
    mode_pack: Pack | None = None
    weights: dict[Factor, Annotated[float, Meta(ge=0, le=1000)]] | None = None
    exploration_rate: _Share = 0.05


class FusionOptions(_Options, frozen=True):
    min_panel: _Count = 2
    straggler_grace_ms: _Ms = 8000
    panel_hard_timeout_ms: _Ms = 90_000


class Config(_Options, frozen=True):
    matches: Annotated[tuple[_Name, ...], Meta(max_length=20)] = ()
    sticky_conversations: bool = True
    cache: Literal["deterministic", "always", "off"] = "deterministic"
    similarity_threshold: Annotated[float, Meta(ge=0.5, le=1)] | None = None
    compression_mode: _Name | None = None
    max_retries: Annotated[int, Meta(ge=0, le=10)] = 0
    retry_delay_ms: Annotated[int, Meta(ge=0, le=60_000)] = 2000
    timeout_ms: Annotated[int, Meta(ge=1000, le=3_600_000)] | None = None
    target_timeout_ms: _Ms | None = None
    concurrency_per_model: _Count | None = None
    queue_timeout_ms: _Ms = 30_000
    sticky_round_robin_limit: _Count = 3
    sticky_weighted_limit: _Count = 1
    handoff_threshold: _Share = 0.85
    judge_model: _Name | None = None
    fusion_tuning: FusionOptions = FusionOptions()
    router_strategy: AutoRule | None = None
    mode_pack: Pack | None = None
    auto: AutoOptions = AutoOptions()

    @property
    def auto_rule(self) -> AutoRule:
        return self.auto.router_strategy or self.router_strategy or "rules"
